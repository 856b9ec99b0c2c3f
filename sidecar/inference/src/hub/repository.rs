//! Downloads a Hugging Face repository's files into the cache.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use signalbox_files::{cache_dir, write_atomically};
use signalbox_runtime::Progress;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// How long a download may stall.
const DEFAULT_TIMEOUT_SECONDS: u64 = 60;
/// A hub that lacks this file lacks the whole model.
const FILE_IN_EVERY_MODEL: &str = "tokenizer.json";

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// One revision of a repository, and the folder that caches it.
pub(super) struct Repository<'a> {
    name: &'a str,
    url: String,
    folder: PathBuf,
}

impl<'a> Repository<'a> {
    pub fn new(name: &'a str, revision: &str) -> Self {
        let root = match env_var("HF_HOME") {
            Some(home) => Path::new(&home).join("signalbox"),
            None => cache_dir(),
        };
        let endpoint = env_var("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());
        let endpoint = endpoint.trim_end_matches('/');
        Self {
            name,
            url: format!("{endpoint}/{name}/resolve/{revision}"),
            folder: root.join("models").join(name).join(revision),
        }
    }

    /// The path of `file`, which is downloaded unless it is cached or known to be absent.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>, BoxError> {
        let path = self.folder.join(file);
        if path.exists() {
            return Ok(Some(path));
        }
        let absence_marker = path.with_added_extension("absent");
        if absence_marker.exists() {
            return Ok(None);
        }
        if self.download(file, &path)? {
            return Ok(Some(path));
        }
        // A mistyped endpoint lacks every file, which must not be remembered once it is put right.
        if file == FILE_IN_EVERY_MODEL || self.fetch(FILE_IN_EVERY_MODEL)?.is_none() {
            let cause = format!(
                "the hub has no {FILE_IN_EVERY_MODEL} for this model; check the name and \
                 HF_ENDPOINT"
            );
            return Err(cause.into());
        }
        write_atomically(&absence_marker, std::io::empty())?;
        Ok(None)
    }

    /// Says whether the hub has the file.
    fn download(&self, file: &str, path: &Path) -> Result<bool, BoxError> {
        if is_offline() {
            return Err("it is not cached and HF_HUB_OFFLINE is set".into());
        }
        tracing::debug!("downloading {}", path.display());
        let request = self.request(file)?;
        let progress = Progress::bytes(format!("downloading {file} of {}", self.name));
        let response = request.send().map_err(|error| {
            format!("{error}; check the network or HF_ENDPOINT, or name a folder")
        })?;
        match response.status() {
            StatusCode::OK => {
                if let Some(size) = response.content_length() {
                    progress.set_total(size);
                }
                write_atomically(path, progress.wrap_read(response))?;
                Ok(true)
            }
            StatusCode::NOT_FOUND => Ok(false),
            status => {
                let advice = "check the name, and set HF_TOKEN for a gated model";
                Err(format!("the hub answered {status}; {advice}").into())
            }
        }
    }

    fn request(&self, file: &str) -> reqwest::Result<RequestBuilder> {
        let seconds = env_var("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        let timeout = Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS));
        let client = Client::builder().timeout(timeout).build()?;
        let request = client.get(format!("{}/{file}", self.url));
        Ok(match env_var("HF_TOKEN") {
            Some(token) => request.bearer_auth(token),
            None => request,
        })
    }
}

fn is_offline() -> bool {
    let value = env_var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    matches!(value.as_str(), "1" | "true" | "yes" | "on")
}

/// An empty variable counts as unset.
fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
