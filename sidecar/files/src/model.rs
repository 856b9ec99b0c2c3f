use std::path::{Path, PathBuf};
use std::time::Duration;

use etcetera::BaseStrategy;
use reqwest::StatusCode;

use crate::{FileError, write_atomically};

const HUB: &str = "https://huggingface.co";
const DEFAULT_STALL_SECONDS: u64 = 60;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where downloads are kept: `SIGNALBOX_CACHE`, or `signalbox` in the user's cache folder.
pub fn cache_dir() -> PathBuf {
    variable("SIGNALBOX_CACHE").map(PathBuf::from).unwrap_or_else(|| {
        etcetera::choose_base_strategy()
            .map_or_else(|_| std::env::temp_dir(), |base| base.cache_dir())
            .join("signalbox")
    })
}

/// Where a model's files come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ModelSource {
    /// A local folder.
    Folder(PathBuf),
    /// A Hugging Face repository. Each file is downloaded once, so a model never changes under a running project.
    Hub {
        /// `owner/name`.
        repository: String,
        /// A branch, tag or commit.
        revision: String,
    },
}

impl ModelSource {
    /// Reads `name` as a folder under `base_dir` if there is one, and else as `owner/name` or `owner/name@revision`.
    pub fn locate(name: &str, base_dir: &Path) -> Result<Self, FileError> {
        let folder = base_dir.join(name);
        if folder.is_dir() {
            return Ok(Self::Folder(folder));
        }
        let (repository, revision) = name.split_once('@').unwrap_or((name, "main"));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match repository.split_once('/') {
            Some((owner, model)) if is_word(owner) && is_word(model) && is_word(revision) => {
                Ok(Self::Hub { repository: repository.to_owned(), revision: revision.to_owned() })
            }
            _ => Err(FileError::new(name, "this is neither a folder nor a Hugging Face name of the form owner/name")),
        }
    }

    /// The path of a file that the model must have. Blocks while it downloads.
    pub fn file(&self, name: &str) -> Result<PathBuf, FileError> {
        self.optional_file(name)?.ok_or_else(|| FileError::new(self.name(), format!("the model has no {name}")))
    }

    /// The path of a file that the model may lack. Blocks while it downloads.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>, FileError> {
        let (repository, revision) = match self {
            Self::Folder(folder) => return Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub { repository, revision } => (repository, revision),
        };
        let root = variable("HF_HOME").map_or_else(cache_dir, |home| Path::new(&home).join("signalbox"));
        let path = root.join("models").join(repository).join(revision).join(name);
        let known_absent = path.with_added_extension("absent");
        if !path.exists() && !known_absent.exists() {
            tracing::info!("downloading {name} of {repository}");
            let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| HUB.to_owned());
            let url = format!("{}/{repository}/resolve/{revision}/{name}", endpoint.trim_end_matches('/'));
            // The blocking client refuses to run on a thread that belongs to an async runtime.
            std::thread::scope(|scope| scope.spawn(|| download(&url, &path, &known_absent)).join())
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .map_err(|cause| FileError::new(repository, format!("cannot download {name}: {cause}")))?;
        }
        Ok(Some(path).filter(|path| path.exists()))
    }

    fn name(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::Hub { repository, .. } => Path::new(repository),
        }
    }
}

fn download(url: &str, path: &Path, known_absent: &Path) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    if variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())) {
        return Err("it is not cached and HF_HUB_OFFLINE is set".into());
    }
    let stall = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
    let client =
        reqwest::blocking::Client::builder().timeout(Duration::from_secs(stall.unwrap_or(DEFAULT_STALL_SECONDS)));
    let mut request = client.build()?.get(url);
    if let Some(token) = variable("HF_TOKEN") {
        request = request.bearer_auth(token);
    }
    let response =
        request.send().map_err(|error| format!("{error}; check the network or HF_ENDPOINT, or name a folder"))?;
    match response.status() {
        StatusCode::OK => Ok(write_atomically(path, response)?),
        StatusCode::NOT_FOUND => Ok(write_atomically(known_absent, std::io::empty())?),
        status => Err(format!("the hub answered {status}; check the name, and set HF_TOKEN for a gated model").into()),
    }
}
