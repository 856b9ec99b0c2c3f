use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use tantivy::TantivyError;
use tantivy::directory::MmapDirectory;

use super::{FAISS_FILE, HybridIndex, VECTORS_FILE, check_dimensions};
use crate::dense::{DenseIndex, Vectors};
use crate::error::Result;
use crate::keyword::KeywordWriter;

const WRITE_BUFFER_BYTES: usize = 1 << 20;

/// Writes an index into a folder, a row at a time.
pub struct HybridWriter {
    folder: PathBuf,
    dimensions: usize,
    keywords: KeywordWriter,
    vectors: BufWriter<File>,
}

impl HybridWriter {
    /// Starts an index in `folder`, which must exist.
    pub fn create(folder: &Path, dimensions: usize) -> Result<Self> {
        let directory = MmapDirectory::open(folder).map_err(TantivyError::from)?;
        let keywords = KeywordWriter::new(directory)?;
        let vectors = File::create(folder.join(VECTORS_FILE))?;
        Ok(Self {
            folder: folder.to_owned(),
            dimensions,
            keywords,
            vectors: BufWriter::with_capacity(WRITE_BUFFER_BYTES, vectors),
        })
    }

    /// Adds the next row.
    pub fn add(&mut self, text: &str, vector: &[f32]) -> Result<()> {
        check_dimensions(vector, self.dimensions)?;
        let encoded = Vectors::encode(vector);
        self.vectors.write_all(bytemuck::cast_slice(&encoded))?;
        self.keywords.add(text)
    }

    /// Builds and writes what remains.
    pub fn finish(mut self) -> Result<()> {
        self.vectors.flush()?;
        self.keywords.finish()?;
        let vectors = HybridIndex::stored_vectors(&self.folder, self.dimensions)?;
        DenseIndex::prepare(vectors, &self.folder.join(FAISS_FILE))
    }
}
