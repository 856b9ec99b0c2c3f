use std::fs::File;
use std::path::Path;

use memmap2::Mmap;

use crate::{Error, Result};

const ONE: f32 = i16::MAX as f32;

enum Storage {
    Mapped(Mmap),
    Owned(Vec<i16>),
}

/// One unit vector for each row, in 16-bit fixed point: half the memory of floats, products that
/// any x86 processor takes eight at a time, and an error of about 0.00001 in a cosine.
pub struct Vectors {
    storage: Storage,
    dimensions: usize,
}

impl Vectors {
    /// Holds `values`, which are vectors laid end to end.
    pub fn new(dimensions: usize, values: &[f32]) -> Self {
        Self {
            storage: Storage::Owned(Self::encode(values)),
            dimensions,
        }
    }

    /// Maps a file of encoded vectors, which must never change.
    pub fn map(dimensions: usize, path: &Path) -> Result<Self> {
        #[expect(
            unsafe_code,
            reason = "mapping is sound because an index's files are written once"
        )]
        let map = unsafe { Mmap::map(&File::open(path)?)? };
        if dimensions == 0 || !map.len().is_multiple_of(2 * dimensions) {
            return Err(Error::Vector(format!(
                "{} does not hold vectors of {dimensions} values",
                path.display()
            )));
        }
        Ok(Self {
            storage: Storage::Mapped(map),
            dimensions,
        })
    }

    pub(crate) fn encode(values: &[f32]) -> Vec<i16> {
        values
            .iter()
            .map(|value| (value * ONE + 0.5f32.copysign(*value)) as i16)
            .collect()
    }

    fn values(&self) -> &[i16] {
        match &self.storage {
            Storage::Mapped(map) => bytemuck::cast_slice(map),
            Storage::Owned(values) => values,
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.values().len() / self.dimensions
    }

    /// The length of each vector.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The largest magnitude of any value, and never zero.
    pub(crate) fn largest_value(&self) -> f32 {
        f32::from(
            self.values()
                .iter()
                .map(|value| value.saturating_abs())
                .fold(1, i16::max),
        ) / ONE
    }

    /// The vectors of `rows`, laid end to end.
    pub fn gather(
        &self,
        rows: impl IntoIterator<Item = u32, IntoIter: ExactSizeIterator>,
    ) -> Vec<f32> {
        let rows = rows.into_iter();
        let mut values = Vec::with_capacity(rows.len() * self.dimensions);
        rows.for_each(|row| {
            values.extend(
                self.row(row)
                    .iter()
                    .map(|&value| f32::from(value) * ONE.recip()),
            )
        });
        values
    }

    /// Each row with its cosine to `query`.
    pub fn cosines(&self, query: &[f32], rows: impl Iterator<Item = u32>) -> Vec<(u32, f32)> {
        let query = Self::encode(query);
        // The product of two unit vectors is at most 2^30, so the sum cannot really wrap.
        let add = |sum: i32, (&a, &b): (&i16, &i16)| sum.wrapping_add(i32::from(a) * i32::from(b));
        rows.map(|row| {
            (
                row,
                query.iter().zip(self.row(row)).fold(0, add) as f32 / (ONE * ONE),
            )
        })
        .collect()
    }

    fn row(&self, row: u32) -> &[i16] {
        &self.values()[row as usize * self.dimensions..][..self.dimensions]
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
