//! Finds a model's files, in a folder or on the Hugging Face hub.

mod repository;

use std::path::{Path, PathBuf};
use std::{panic, thread};

use signalbox_files::FileError;

use self::repository::Repository;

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
        let (owner, model) = repository.split_once('/').unwrap_or_default();
        if ![owner, model, revision].into_iter().all(is_safe_segment) {
            let cause = "this is neither a folder nor a Hugging Face name of the form owner/name";
            return Err(FileError::new(name, cause));
        }
        Ok(Self::Hub {
            repository: repository.to_owned(),
            revision: revision.to_owned(),
        })
    }

    /// The path of a file that the model must have. Blocks while it downloads.
    pub fn file(&self, name: &str) -> Result<PathBuf, FileError> {
        self.optional_file(name)?
            .ok_or_else(|| FileError::new(self.name(), format!("the model has no {name}")))
    }

    /// The path of a file that the model may lack. Blocks while it downloads.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>, FileError> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(name);
                Ok(path.is_file().then_some(path))
            }
            Self::Hub {
                repository,
                revision,
            } => {
                let hub = Repository::new(repository, revision);
                // The blocking client refuses to run on a thread that belongs to an async runtime.
                on_new_thread(|| hub.fetch(name)).map_err(|cause| {
                    FileError::new(repository, format!("cannot download {name}: {cause}"))
                })
            }
        }
    }

    fn name(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::Hub { repository, .. } => Path::new(repository),
        }
    }
}

/// Whether `segment` can be one step of a URL and of a path in the cache.
fn is_safe_segment(segment: &str) -> bool {
    segment.starts_with(|c: char| c.is_ascii_alphanumeric())
        && segment
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let result = thread::scope(|scope| scope.spawn(work).join());
    result.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::ModelSource;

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
