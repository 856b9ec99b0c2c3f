//! Finds a model's files, in a folder or on the Hugging Face hub.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::StatusCode;

use signalbox_files::{FileError, cache_dir, write_atomically};
use signalbox_runtime::Progress;

const HUB: &str = "https://huggingface.co";
const DEFAULT_STALL_SECONDS: u64 = 60;
const IN_EVERY_MODEL: &str = "tokenizer.json";

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where a model's files come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ModelSource {
    /// A local folder.
    Folder(PathBuf),
    /// A Hugging Face repository. Each file is downloaded once, so a model never changes under a
    /// running project.
    Hub {
        /// `owner/name`.
        repository: String,
        /// A branch, tag or commit.
        revision: String,
    },
}

impl ModelSource {
    /// Reads `name` as a folder under `base_dir` if there is one, and else as `owner/name` or
    /// `owner/name@revision`.
    pub fn locate(name: &str, base_dir: &Path) -> Result<Self, FileError> {
        let folder = base_dir.join(name);
        if folder.is_dir() {
            return Ok(Self::Folder(folder));
        }
        let (repository, revision) = name.split_once('@').unwrap_or((name, "main"));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match repository.split_once('/') {
            Some((owner, model)) if is_word(owner) && is_word(model) && is_word(revision) => {
                Ok(Self::Hub {
                    repository: repository.to_owned(),
                    revision: revision.to_owned(),
                })
            }
            _ => Err(FileError::new(
                name,
                "this is neither a folder nor a Hugging Face name of the form owner/name",
            )),
        }
    }

    /// The path of a file that the model must have. Blocks while it downloads.
    pub fn file(&self, name: &str) -> Result<PathBuf, FileError> {
        self.optional_file(name)?
            .ok_or_else(|| FileError::new(self.name(), format!("the model has no {name}")))
    }

    /// The path of a file that the model may lack. Blocks while it downloads.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>, FileError> {
        let (repository, revision) = match self {
            Self::Folder(folder) => {
                return Ok(Some(folder.join(name)).filter(|path| path.is_file()));
            }
            Self::Hub {
                repository,
                revision,
            } => (repository, revision),
        };
        let root =
            variable("HF_HOME").map_or_else(cache_dir, |home| Path::new(&home).join("signalbox"));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| HUB.to_owned());
        let url = format!(
            "{}/{repository}/resolve/{revision}",
            endpoint.trim_end_matches('/')
        );
        let folder = root.join("models").join(repository).join(revision);
        // The blocking client refuses to run on a thread that belongs to an async runtime.
        std::thread::scope(|scope| {
            scope
                .spawn(|| cached(repository, &url, &folder, name))
                .join()
        })
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        .map_err(|cause| FileError::new(repository, format!("cannot download {name}: {cause}")))
    }

    fn name(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::Hub { repository, .. } => Path::new(repository),
        }
    }
}

/// The file in `folder`, downloaded from under `url` unless it is there or known to be absent.
fn cached(
    repository: &str,
    url: &str,
    folder: &Path,
    name: &str,
) -> Result<Option<PathBuf>, Failure> {
    let path = folder.join(name);
    let known_absent = path.with_added_extension("absent");
    let label = format!("downloading {name} of {repository}");
    if !path.exists()
        && !known_absent.exists()
        && !download(&format!("{url}/{name}"), &path, &label)?
    {
        // A mistyped endpoint lacks every file, which must not be remembered once it is put right.
        if name == IN_EVERY_MODEL || cached(repository, url, folder, IN_EVERY_MODEL)?.is_none() {
            return Err(format!(
                "the hub has no {IN_EVERY_MODEL} for this model; check the name and HF_ENDPOINT"
            )
            .into());
        }
        write_atomically(&known_absent, std::io::empty())?;
    }
    Ok(Some(path).filter(|path| path.exists()))
}

/// Says whether the file exists.
fn download(url: &str, path: &Path, label: &str) -> Result<bool, Failure> {
    if variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
    {
        return Err("it is not cached and HF_HUB_OFFLINE is set".into());
    }
    tracing::debug!("downloading {}", path.display());
    let stall = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
    let client = reqwest::blocking::Client::builder()
        .timeout(Duration::from_secs(stall.unwrap_or(DEFAULT_STALL_SECONDS)));
    let mut request = client.build()?.get(url);
    if let Some(token) = variable("HF_TOKEN") {
        request = request.bearer_auth(token);
    }
    let progress = Progress::bytes(label);
    let response = request
        .send()
        .map_err(|error| format!("{error}; check the network or HF_ENDPOINT, or name a folder"))?;
    match response.status() {
        StatusCode::OK => {
            if let Some(size) = response.content_length() {
                progress.set_total(size);
            }
            write_atomically(path, progress.wrap_read(response))?;
            Ok(true)
        }
        StatusCode::NOT_FOUND => Ok(false),
        status => Err(format!(
            "the hub answered {status}; check the name, and set HF_TOKEN for a gated model"
        )
        .into()),
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::{ModelSource, cached};

    /// A hub that holds these paths.
    fn hub(paths: &'static [&str]) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let status = if paths.contains(&head[0].split(' ').nth(1).unwrap()) {
                    200
                } else {
                    404
                };
                write!(stream, "HTTP/1.1 {status} \r\ncontent-length: 0\r\n\r\n").unwrap();
            }
        });
        url
    }

    #[test]
    fn only_a_hub_that_has_the_model_is_believed_about_what_it_lacks() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, wrong, right) = (
            folder.path(),
            hub(&[]),
            hub(&["/tokenizer.json", "/model.onnx"]),
        );
        assert!(
            cached("owner/name", &wrong, folder, "model.onnx")
                .unwrap_err()
                .to_string()
                .contains("HF_ENDPOINT")
        );
        assert_eq!(
            cached("owner/name", &right, folder, "model.onnx").unwrap(),
            Some(folder.join("model.onnx"))
        );
        assert_eq!(
            cached("owner/name", &right, folder, "extra.json").unwrap(),
            None
        );
        assert_eq!(
            cached("owner/name", &hub(&["/extra.json"]), folder, "extra.json").unwrap(),
            None
        );
    }

    #[test]
    fn a_model_name_cannot_climb_out_of_the_cache() {
        let empty = tempfile::tempdir().unwrap();
        assert_matches!(
            ModelSource::locate("owner/name@v1", empty.path()),
            Ok(ModelSource::Hub { .. })
        );
        for name in ["../absent", "owner/name@..", "owner/a/b", "name"] {
            assert!(ModelSource::locate(name, empty.path()).is_err(), "{name}");
        }
    }
}
