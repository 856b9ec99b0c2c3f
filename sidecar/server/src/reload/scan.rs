//! Tells whether files have changed, without reading them.

use std::path::PathBuf;
use std::time::SystemTime;

use walkdir::WalkDir;

/// The files under some paths at one moment. Two scans differ if a file changed between them.
#[derive(Clone, Default, PartialEq)]
pub struct Scan(Vec<FileStamp>);

#[derive(Clone, PartialEq)]
struct FileStamp {
    path: PathBuf,
    size: u64,
    modified: Option<SystemTime>,
}

impl Scan {
    pub async fn of(paths: &[PathBuf]) -> Self {
        let paths = paths.to_vec();
        tokio::task::spawn_blocking(move || Self::walk(&paths))
            .await
            .unwrap_or_default()
    }

    /// Blocks. What cannot be read is left out.
    fn walk(paths: &[PathBuf]) -> Self {
        let mut stamps = Vec::new();
        for path in paths {
            let entries = WalkDir::new(path).follow_links(true).sort_by_file_name();
            for entry in entries.into_iter().flatten() {
                if let Ok(metadata) = entry.metadata()
                    && metadata.is_file()
                {
                    stamps.push(FileStamp {
                        path: entry.into_path(),
                        size: metadata.len(),
                        modified: metadata.modified().ok(),
                    });
                }
            }
        }
        Self(stamps)
    }

    pub fn has_change_since(&self, time: SystemTime) -> bool {
        self.0.iter().any(|stamp| stamp.modified >= Some(time))
    }
}
