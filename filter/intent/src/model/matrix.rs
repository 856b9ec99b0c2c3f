//! Rows of signed bytes.
#![expect(
    clippy::arithmetic_side_effects,
    reason = "`wide`'s operators wrap, and never panic"
)]

use serde::{Deserialize, Serialize};
use signalbox_protocol::understand::parts::{Blob, LoadError, Quantised};
use wide::{f32x8, f32x16, i8x16, i16x8, i16x16, i32x8, i32x16};

/// A row's length is a multiple of this.
pub const LANES: usize = 16;
const WIDEST: usize = 16_384;
/// One, in fixed point.
const ONE: f32 = 8192.0;
const SCALE_BYTES: usize = size_of::<f32>();

/// Quantises `values`, which are rows of `width`.
pub fn quantise(values: &[f32], width: usize) -> Quantised {
    let mut rows = Vec::with_capacity(values.len());
    for row in values.chunks(width.max(1)) {
        let scale = row
            .iter()
            .fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()))
            / f32::from(i8::MAX);
        rows.extend(scale.to_le_bytes());
        rows.extend(
            row.iter()
                .map(|value| ((value / scale).round() as i8).cast_unsigned()),
        );
    }
    Quantised {
        width,
        rows: Blob(rows),
    }
}

/// Scales `vector` to unit length, unless it has none.
pub fn normalise(vector: &mut [f32]) {
    let (blocks, rest) = vector.as_chunks::<LANES>();
    let squares = blocks
        .iter()
        .map(|&block| f32x16::from_array(block))
        .fold(f32x16::ZERO, |sum, it| sum + it * it);
    let length =
        (squares.reduce_add() + rest.iter().map(|value| value * value).sum::<f32>()).sqrt();
    if length.is_normal() {
        let scale = length.recip();
        vector.iter_mut().for_each(|value| *value *= scale);
    }
}

/// A unit vector in integers, which multiply with a row's bytes twice as fast.
pub fn fixed_point(vector: &[f32]) -> Vec<i16> {
    let fixed = |&block| {
        i16x8::from_i32x8_saturate((f32x8::from_array(block) * ONE).round_int()).to_array()
    };
    Vec::from_iter(vector.as_chunks().0.iter().map(fixed)).into_flattened()
}

/// A matrix whose rows each have a scale of their own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Matrix(Quantised);

impl Matrix {
    /// Checks a decoded matrix.
    pub fn new(matrix: Quantised) -> Result<Self, LoadError> {
        let is_sound = matrix.width <= WIDEST && matrix.width.is_multiple_of(LANES);
        is_sound
            .then_some(Self(matrix))
            .ok_or_else(|| LoadError::Damaged("a matrix has an odd width".to_owned()))
    }

    pub(super) fn width(&self) -> usize {
        self.0.width
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.0.rows.0.len() / (self.0.width + SCALE_BYTES)
    }

    #[inline]
    fn row(&self, row: usize) -> Option<(f32, &[[u8; LANES]])> {
        let bytes = self
            .0
            .rows
            .0
            .chunks_exact(self.0.width + SCALE_BYTES)
            .nth(row)?;
        let (scale, values) = bytes.split_first_chunk()?;
        Some((f32::from_le_bytes(*scale), values.as_chunks().0))
    }

    /// Adds `weight` times a row to `sum`.
    pub fn add_row(&self, row: usize, weight: f32, sum: &mut [f32]) {
        let Some((scale, blocks)) = self.row(row) else {
            return;
        };
        let factor = f32x16::splat(scale * weight);
        for (sum, block) in sum.as_chunks_mut().0.iter_mut().zip(blocks) {
            *sum = (f32x16::from_array(*sum) + widen(block) * factor).to_array();
        }
    }

    /// The dot product of a row and a [`fixed_point`] vector.
    pub fn dot(&self, row: usize, vector: &[i16]) -> f32 {
        let Some((scale, blocks)) = self.row(row) else {
            return 0.0;
        };
        let pairs = vector.as_chunks().0.iter().zip(blocks);
        let sum = pairs.fold(i32x8::ZERO, |sum, (values, block)| {
            sum + i16x16::from_array(*values).dot(shorts(block))
        });
        sum.round_float().reduce_add() * scale / ONE
    }
}

#[inline(always)]
fn shorts(bytes: &[u8; LANES]) -> i16x16 {
    i16x16::from_i8x16(i8x16::from_array(wide::bytemuck::cast(*bytes)))
}

#[inline(always)]
fn widen(bytes: &[u8; LANES]) -> f32x16 {
    i32x16::from_i16x16(shorts(bytes)).round_float()
}
