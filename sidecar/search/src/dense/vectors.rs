use std::fs::File;
use std::path::Path;

use memmap2::Mmap;

use crate::error::{Error, Result};
use crate::hit::Hit;

/// The number 1 in fixed point.
const ONE: f32 = i16::MAX as f32;
/// How many sums [`dot`] keeps side by side.
const LANES: usize = 16;
const ROWS_PER_BATCH: u32 = 16_384;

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
        if dimensions == 0 || !map.len().is_multiple_of(size_of::<i16>() * dimensions) {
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

    /// Converts to fixed point, rounding to the nearest value.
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
    pub(super) fn largest_value(&self) -> f32 {
        let magnitudes = self.values().iter().map(|value| value.saturating_abs());
        f32::from(magnitudes.fold(1, i16::max)) / ONE
    }

    /// The vectors of `rows`, laid end to end.
    pub fn gather(
        &self,
        rows: impl IntoIterator<Item = u32, IntoIter: ExactSizeIterator>,
    ) -> Vec<f32> {
        let rows = rows.into_iter();
        let mut values = Vec::with_capacity(rows.len() * self.dimensions);
        for row in rows {
            let encoded = self.row(row).iter();
            values.extend(encoded.map(|&value| f32::from(value) * ONE.recip()));
        }
        values
    }

    /// All vectors, a batch at a time, so that they are never all in memory as floats.
    pub(super) fn batches(&self) -> impl Iterator<Item = Vec<f32>> {
        let rows = self.rows() as u32;
        (0..rows)
            .step_by(ROWS_PER_BATCH as usize)
            .map(move |start| self.gather(start..(start + ROWS_PER_BATCH).min(rows)))
    }

    /// The vectors of at most `count` evenly spaced rows.
    pub(super) fn sample(&self, count: usize) -> Vec<f32> {
        let rows = self.rows();
        let count = count.min(rows);
        self.gather((0..count).map(|step| (step * rows / count) as u32))
    }

    /// Each row with its cosine to `query`.
    pub fn cosines(&self, query: &[f32], rows: impl Iterator<Item = u32>) -> Vec<Hit> {
        let query = Self::encode(query);
        rows.map(|row| Hit {
            row,
            score: fixed_point_dot(&query, self.row(row)),
        })
        .collect()
    }

    fn row(&self, row: u32) -> &[i16] {
        &self.values()[row as usize * self.dimensions..][..self.dimensions]
    }
}

#[inline]
fn fixed_point_dot(a: &[i16], b: &[i16]) -> f32 {
    // The product of two unit vectors is at most 2^30, so the sum cannot really wrap.
    let products = a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b));
    products.fold(0, i32::wrapping_add) as f32 / (ONE * ONE)
}

/// The inner product, summed in lanes so that it is vectorised and yet the same on every machine.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a_blocks, a_rest) = a.as_chunks::<LANES>();
    let (b_blocks, b_rest) = b.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    lanes.iter().sum::<f32>() + rest
}
