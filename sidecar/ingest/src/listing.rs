//! Finds the files of the sources, without reading them.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use glob::{Pattern, PatternError};
use serde::Serialize;
use signalbox_files::FileError;
use walkdir::WalkDir;

use crate::format::Format;
use crate::source::Source;

/// Why the sources cannot be listed.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    /// A folder or file cannot be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// An `exclude` pattern is not a valid glob.
    #[error("`exclude: {pattern}`: {cause}")]
    Exclude {
        /// The pattern as the config has it.
        pattern: String,
        /// What is wrong with it.
        cause: PatternError,
    },
}

/// A file to read. Its serialized form changes whenever the file does.
#[derive(Debug, Serialize)]
pub struct SourceFile {
    /// Where it is on this machine.
    #[serde(skip)]
    pub path: PathBuf,
    /// The path as ids and reports show it, which is the same on every machine.
    pub name: String,
    /// Its source's position in the config.
    pub source_index: usize,
    /// Unlike the time of modification, the time of the last status change cannot be set back.
    ctime: i64,
    ctime_nanos: i64,
    size: u64,
    inode: u64,
}

/// The files under the sources.
#[derive(Debug, Default)]
pub struct Listing {
    /// The documents, in a fixed order.
    pub files: Vec<SourceFile>,
    /// The names of files that are not documents, such as images.
    pub ignored: Vec<String>,
}

/// Walks the sources, which are relative to `base_dir`, in a fixed order and through symbolic
/// links. It leaves out hidden files, Word's lock files and `state_dir`.
pub fn list_files<'a>(
    sources: impl IntoIterator<Item = &'a Source>,
    base_dir: &Path,
    state_dir: &Path,
) -> Result<Listing, ListError> {
    let state_dir = state_dir.metadata().ok();
    let mut listing = Listing::default();
    for (index, source) in sources.into_iter().enumerate() {
        let walker = SourceWalker {
            source,
            index,
            root: base_dir.join(&source.path),
            excluded: exclude_patterns(source)?,
            state_dir: state_dir.as_ref(),
        };
        walker.walk(&mut listing)?;
    }
    Ok(listing)
}

fn exclude_patterns(source: &Source) -> Result<Vec<Pattern>, ListError> {
    let patterns = source.exclude.iter().map(|pattern| {
        Pattern::new(pattern.trim_end_matches('/')).map_err(|cause| ListError::Exclude {
            pattern: pattern.clone(),
            cause,
        })
    });
    patterns.collect()
}

struct SourceWalker<'a> {
    source: &'a Source,
    index: usize,
    root: PathBuf,
    excluded: Vec<Pattern>,
    state_dir: Option<&'a Metadata>,
}

impl SourceWalker<'_> {
    fn walk(&self, listing: &mut Listing) -> Result<(), FileError> {
        let mut entries = WalkDir::new(&self.root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                // An editor's lock file is a link to nowhere.
                Err(error) if error.path().is_some_and(|path| self.is_excluded(path)) => continue,
                Err(error) => return Err(self.walk_error(&error)),
            };
            let path = entry.path();
            if self.is_excluded(path) {
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
                continue;
            }
            let metadata = path
                .metadata()
                .map_err(|error| FileError::new(path, error))?;
            if metadata.is_dir() {
                if self.is_state_dir(&metadata) {
                    entries.skip_current_dir();
                }
                continue;
            }
            let name = display_name(&self.source.path, self.relative(path));
            // A file that the config names itself is meant as a document, whatever its extension.
            let is_document = entry.depth() == 0 || Format::of(path).is_some();
            if metadata.is_file() && is_document {
                listing.files.push(SourceFile {
                    path: entry.into_path(),
                    name,
                    source_index: self.index,
                    ctime: metadata.ctime(),
                    ctime_nanos: metadata.ctime_nsec(),
                    size: metadata.len(),
                    inode: metadata.ino(),
                });
            } else {
                listing.ignored.push(name);
            }
        }
        Ok(())
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    fn is_excluded(&self, path: &Path) -> bool {
        let relative = self.relative(path);
        let name = relative.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with('.')
            || name.starts_with("~$")
            || self.excluded.iter().any(|glob| glob.matches_path(relative))
    }

    fn is_state_dir(&self, folder: &Metadata) -> bool {
        self.state_dir
            .is_some_and(|state| state.dev() == folder.dev() && state.ino() == folder.ino())
    }

    fn walk_error(&self, error: &walkdir::Error) -> FileError {
        let path = error.path().unwrap_or(&self.root);
        match error.io_error() {
            Some(cause) => FileError::new(path, cause),
            None => FileError::new(path, error),
        }
    }
}

/// The path from the config's folder or, for a source outside it, from the source's own name.
fn display_name(source: &Path, relative: &Path) -> String {
    let is_inside = source
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let start = if is_inside {
        source
    } else {
        Path::new(source.file_name().unwrap_or_default())
    };
    let parts: Vec<_> = start
        .components()
        .chain(relative.components())
        .filter(|part| *part != Component::CurDir)
        .map(|part| part.as_os_str().to_string_lossy())
        .collect();
    parts.join("/")
}
