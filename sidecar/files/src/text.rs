use std::io::{self, Read};
use std::path::Path;

use crate::error::FileError;

/// Reads a text file: UTF-8, or UTF-16 with a byte-order mark. Lines end in `\n` whatever the file
/// used.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let bytes = std::fs::read(path).map_err(|error| FileError::new(path, error))?;
    // A byte-order mark overrides the encoding that is named here.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(FileError::new(
            path,
            "this is not UTF-8 text; save it as UTF-8",
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Replaces `path` with `content`, so that a reader or a crash sees the old file or the new one and
/// nothing between.
pub fn write_atomically(path: &Path, mut content: impl Read) -> io::Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.is_empty())
        .unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut content, &mut temporary)?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    // The rename survives a crash only once the folder is synced too.
    std::fs::File::open(folder)?.sync_all()
}
