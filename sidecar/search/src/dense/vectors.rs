use std::fs::File;
use std::path::Path;

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use memmap2::Mmap;

use crate::{Error, Result};

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u16>),
}

/// One vector for each row, in half precision: half the memory, for an error of about 0.0001 in a cosine.
pub struct Vectors {
    storage: Storage,
    dimensions: usize,
}

impl Vectors {
    /// Holds `values`, which are vectors laid end to end.
    pub fn new(dimensions: usize, values: &[f32]) -> Self {
        Self { storage: Storage::Owned(Self::encode(values)), dimensions }
    }

    /// Maps a file of encoded vectors, which must never change.
    pub fn map(dimensions: usize, path: &Path) -> Result<Self> {
        #[expect(unsafe_code, reason = "mapping is sound because an index's files are written once")]
        let map = unsafe { Mmap::map(&File::open(path)?)? };
        if dimensions == 0 || !map.len().is_multiple_of(2 * dimensions) {
            return Err(Error::Vector(format!("{} does not hold vectors of {dimensions} values", path.display())));
        }
        Ok(Self { storage: Storage::Mapped(map), dimensions })
    }

    pub(crate) fn encode(values: &[f32]) -> Vec<u16> {
        let mut bits = vec![0; values.len()];
        bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(values);
        bits
    }

    fn bits(&self) -> &[u16] {
        match &self.storage {
            Storage::Mapped(map) => bytemuck::cast_slice(map),
            Storage::Owned(bits) => bits,
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.bits().len() / self.dimensions
    }

    /// The length of each vector.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The vectors of `rows`, laid end to end.
    pub fn gather(&self, rows: impl IntoIterator<Item = u32, IntoIter: ExactSizeIterator>) -> Vec<f32> {
        let rows = rows.into_iter();
        let mut values = vec![0.0; rows.len() * self.dimensions];
        for (row, vector) in rows.zip(values.chunks_exact_mut(self.dimensions)) {
            self.decode(row, vector);
        }
        values
    }

    /// Each row with its cosine to `query`.
    pub fn cosines(&self, query: &[f32], rows: impl Iterator<Item = u32>) -> Vec<(u32, f32)> {
        let mut vector = vec![0.0; self.dimensions];
        let cosine = |row| {
            self.decode(row, &mut vector);
            (row, dot(query, &vector))
        };
        rows.map(cosine).collect()
    }

    fn decode(&self, row: u32, into: &mut [f32]) {
        let bits = &self.bits()[row as usize * self.dimensions..][..self.dimensions];
        bits.reinterpret_cast::<f16>().convert_to_f32_slice(into);
    }
}

/// The inner product, summed in lanes so that it is vectorised.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut lanes = [0.0; 16];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    lanes.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}
