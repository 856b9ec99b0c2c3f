//! Matrices that are quantised to signed bytes, and SIMD arithmetic on their rows.
#![expect(
    clippy::arithmetic_side_effects,
    reason = "`wide`'s operators wrap, and never panic"
)]

use serde::{Deserialize, Serialize};
use signalbox_protocol::understand::parts::{Blob, LoadError, Quantised};
use wide::{f32x8, f32x16, i8x16, i16x8, i16x16, i32x8, i32x16};

/// A row's length is a multiple of this.
pub const LANES: usize = 16;
const MAX_WIDTH: usize = 16_384;
const FIXED_POINT_ONE: f32 = 8192.0;
const SCALE_BYTES: usize = size_of::<f32>();

/// Quantises `values`, which are rows of `width`.
pub fn quantise(values: &[f32], width: usize) -> Quantised {
    let mut rows = Vec::with_capacity(values.len());
    for row in values.chunks(width.max(1)) {
        let scale = quantisation_step(row.iter().copied());
        rows.extend(scale.to_le_bytes());
        for value in row {
            let steps = (value / scale).round() as i8;
            rows.push(steps.cast_unsigned());
        }
    }
    Quantised {
        width,
        rows: Blob(rows),
    }
}

/// The step at which the largest of `values` just fits a signed byte.
pub(super) fn quantisation_step(values: impl Iterator<Item = f32>) -> f32 {
    let largest = values.map(f32::abs).fold(f32::MIN_POSITIVE, f32::max);
    largest / f32::from(i8::MAX)
}

/// Scales `vector` to unit length, unless it has none.
pub(super) fn normalise(vector: &mut [f32]) {
    let (blocks, rest) = vector.as_chunks::<LANES>();
    let mut block_squares = f32x16::ZERO;
    for &block in blocks {
        let block = f32x16::from_array(block);
        block_squares += block * block;
    }
    let rest_squares: f32 = rest.iter().map(|value| value * value).sum();
    let length = (block_squares.reduce_add() + rest_squares).sqrt();
    if length.is_normal() {
        let scale = length.recip();
        for value in vector {
            *value *= scale;
        }
    }
}

/// A unit vector in integers, which multiply with a row's bytes twice as fast.
pub fn fixed_point(vector: &[f32]) -> Vec<i16> {
    let (blocks, _) = vector.as_chunks();
    let blocks: Vec<[i16; 8]> = blocks.iter().map(fixed_point_block).collect();
    blocks.into_flattened()
}

#[inline(always)]
fn fixed_point_block(block: &[f32; 8]) -> [i16; 8] {
    let scaled = f32x8::from_array(*block) * FIXED_POINT_ONE;
    i16x8::from_i32x8_saturate(scaled.round_int()).to_array()
}

/// A matrix whose rows each have a scale of their own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Matrix(Quantised);

struct Row<'a> {
    scale: f32,
    blocks: &'a [[u8; LANES]],
}

impl Matrix {
    /// Checks a decoded matrix.
    pub fn new(matrix: Quantised) -> Result<Self, LoadError> {
        if matrix.width > MAX_WIDTH || !matrix.width.is_multiple_of(LANES) {
            return Err(LoadError::Damaged("a matrix has an odd width".to_owned()));
        }
        Ok(Self(matrix))
    }

    pub(super) fn width(&self) -> usize {
        self.0.width
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.bytes().len() / self.row_bytes()
    }

    fn bytes(&self) -> &[u8] {
        &self.0.rows.0
    }

    fn row_bytes(&self) -> usize {
        SCALE_BYTES + self.width()
    }

    #[inline]
    fn row(&self, index: usize) -> Option<Row<'_>> {
        let bytes = self.bytes().chunks_exact(self.row_bytes()).nth(index)?;
        let (scale, values) = bytes.split_first_chunk()?;
        let (blocks, _) = values.as_chunks();
        Some(Row {
            scale: f32::from_le_bytes(*scale),
            blocks,
        })
    }

    /// Adds `weight` times a row to `sum`.
    pub(super) fn add_row(&self, index: usize, weight: f32, sum: &mut [f32]) {
        let Some(row) = self.row(index) else {
            return;
        };
        let factor = f32x16::splat(row.scale * weight);
        let (sum_blocks, _) = sum.as_chunks_mut();
        for (sum, block) in sum_blocks.iter_mut().zip(row.blocks) {
            *sum = (f32x16::from_array(*sum) + widen_to_f32(block) * factor).to_array();
        }
    }

    /// The dot product of a row and a [`fixed_point`] vector.
    pub fn dot(&self, index: usize, vector: &[i16]) -> f32 {
        let Some(row) = self.row(index) else {
            return 0.0;
        };
        let (vector_blocks, _) = vector.as_chunks();
        let mut sum = i32x8::ZERO;
        for (values, block) in vector_blocks.iter().zip(row.blocks) {
            sum += i16x16::from_array(*values).dot(widen_to_i16(block));
        }
        sum.round_float().reduce_add() * row.scale / FIXED_POINT_ONE
    }
}

#[inline(always)]
fn widen_to_i16(bytes: &[u8; LANES]) -> i16x16 {
    i16x16::from_i8x16(i8x16::from_array(wide::bytemuck::cast(*bytes)))
}

#[inline(always)]
fn widen_to_f32(bytes: &[u8; LANES]) -> f32x16 {
    i32x16::from_i16x16(widen_to_i16(bytes)).round_float()
}
