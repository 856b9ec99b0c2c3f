//! Multinomial logistic regression over dense and sparse features.
//!
//! The optimiser sees all weights as one vector: the dense ones, and then the sparse ones.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::lbfgs::{Evaluation, minimise};
use super::linear::SparseRow;

/// The weight of the weights' squared size against the loss, for rows of about unit length.
const L2_PENALTY: f32 = 0.015;
const MAX_STEPS: usize = 40;
/// Rows are taken this many at a time, so that memory does not grow with their product with the
/// classes.
const BATCH_ROWS: usize = 512;
/// A logit this far below the highest adds nothing that an `f32` can hold.
const NEGLIGIBLE_LOGIT: f32 = -16.0;
const CONTIGUOUS: &str = "a point is one vector that starts with the dense weights";

/// What to learn from. Each sample has a dense row, a sparse row and a label.
pub struct Problem<'a> {
    pub dense: &'a Array2<f32>,
    pub sparse: &'a [SparseRow],
    pub labels: &'a [usize],
    pub classes: usize,
}

pub struct Weights {
    /// A row for each class.
    pub dense: Array2<f32>,
    /// For each sparse feature, its weight for each class in which it occurs.
    pub sparse: Vec<Vec<(u16, f32)>>,
}

impl Problem<'_> {
    pub fn solve(&self) -> Weights {
        let layout = SparseLayout::new(self.sparse, self.labels);
        let class_weights = self.class_weights();
        let start = Array1::zeros(self.dense_len() + layout.classes.len());
        let solution = minimise(start, MAX_STEPS, |point| {
            self.evaluate(point, &layout, &class_weights)
        });
        let mut dense = solution.to_vec();
        let sparse = dense.split_off(self.dense_len());
        Weights {
            dense: Array2::from_shape_vec(self.dense_shape(), dense).expect(CONTIGUOUS),
            sparse: layout.by_feature(&sparse),
        }
    }

    fn dense_shape(&self) -> (usize, usize) {
        (self.classes, self.dense.ncols())
    }

    fn dense_len(&self) -> usize {
        self.classes * self.dense.ncols()
    }

    /// Goes half way to equal classes: a rare intent is not drowned, and a common one stays the
    /// better guess.
    fn class_weights(&self) -> Vec<f32> {
        let mut counts = vec![0.0_f32; self.classes];
        for &label in self.labels {
            counts[label] += 1.0;
        }
        let average = self.labels.len() as f32 / self.classes as f32;
        let ratios = counts.iter().map(|count| average / count);
        ratios.map(f32::sqrt).collect()
    }

    fn evaluate(
        &self,
        point: &Array1<f32>,
        layout: &SparseLayout,
        class_weights: &[f32],
    ) -> Evaluation {
        let mut loss = f64::from(L2_PENALTY / 2.0 * point.dot(point));
        let mut gradient = point * L2_PENALTY;

        let all_weights = point.as_slice().expect(CONTIGUOUS);
        let (dense, sparse) = all_weights.split_at(self.dense_len());
        let dense = ArrayView2::from_shape(self.dense_shape(), dense).expect(CONTIGUOUS);
        let all_gradients = gradient.as_slice_mut().expect(CONTIGUOUS);
        let (dense_gradient, sparse_gradient) = all_gradients.split_at_mut(self.dense_len());
        let mut dense_gradient =
            ArrayViewMut2::from_shape(self.dense_shape(), dense_gradient).expect(CONTIGUOUS);

        let mut buffer = Array2::zeros((BATCH_ROWS, self.classes));
        let batches = self.dense.axis_chunks_iter(Axis(0), BATCH_ROWS);
        for (batch, inputs) in batches.enumerate() {
            // Each row holds a sample's logits at first, and then their gradient.
            let mut outputs = buffer.slice_mut(s![..inputs.nrows(), ..]);
            general_mat_mul(1.0, &inputs, &dense.t(), 0.0, &mut outputs);
            let values = outputs.as_slice_mut().expect(CONTIGUOUS);
            for (sample, row) in (batch * BATCH_ROWS..).zip(values.chunks_mut(self.classes)) {
                let features = &self.sparse[sample];
                let label = self.labels[sample];
                layout.add_logits(features, sparse, row);
                loss += f64::from(cross_entropy_in_place(row, label, class_weights[label]));
                layout.add_gradient(features, row, sparse_gradient);
            }
            general_mat_mul(1.0, &outputs.t(), &inputs, 1.0, &mut dense_gradient);
        }
        Evaluation { loss, gradient }
    }
}

/// Where the sparse weights lie. A feature has one only for the classes in which it occurs.
struct SparseLayout {
    /// The class of each weight.
    classes: Vec<u16>,
    /// The weights of each feature.
    features: Vec<Range<usize>>,
}

impl SparseLayout {
    fn new(rows: &[SparseRow], labels: &[usize]) -> Self {
        let mut pairs = Vec::new();
        for (row, &label) in rows.iter().zip(labels) {
            pairs.extend(row.iter().map(|&(feature, _)| (feature, label as u16)));
        }
        pairs.sort_unstable();
        pairs.dedup();

        let feature_count = pairs.last().map_or_default(|&(feature, _)| feature + 1);
        let mut features = Vec::new();
        let mut start = 0;
        for current in 0..feature_count {
            let end = pairs.partition_point(|&(feature, _)| feature <= current);
            features.push(start..end);
            start = end;
        }
        Self {
            classes: pairs.iter().map(|&(_, class)| class).collect(),
            features,
        }
    }

    fn add_logits(&self, row: &SparseRow, weights: &[f32], logits: &mut [f32]) {
        for &(feature, value) in row {
            let range = self.features[feature].clone();
            let classes = &self.classes[range.clone()];
            for (&class, weight) in classes.iter().zip(&weights[range]) {
                logits[usize::from(class)] += value * weight;
            }
        }
    }

    fn add_gradient(&self, row: &SparseRow, logit_gradient: &[f32], gradient: &mut [f32]) {
        for &(feature, value) in row {
            let range = self.features[feature].clone();
            let classes = &self.classes[range.clone()];
            for (&class, slope) in classes.iter().zip(&mut gradient[range]) {
                *slope += value * logit_gradient[usize::from(class)];
            }
        }
    }

    fn by_feature(&self, weights: &[f32]) -> Vec<Vec<(u16, f32)>> {
        let mut by_feature = Vec::new();
        for range in self.features.iter().cloned() {
            let entries = range.map(|index| (self.classes[index], weights[index]));
            by_feature.push(entries.collect());
        }
        by_feature
    }
}

/// Replaces logits with the gradient of their loss, which it returns.
///
/// "None of them" takes part with a fixed logit of zero, so that a logit's size means something
/// even with one class.
fn cross_entropy_in_place(logits: &mut [f32], label: usize, class_weight: f32) -> f32 {
    let highest = logits.iter().copied().fold(0.0, f32::max);
    let margin = highest - logits[label];
    for logit in logits.iter_mut() {
        let shifted = *logit - highest;
        *logit = if shifted < NEGLIGIBLE_LOGIT {
            0.0
        } else {
            shifted.exp()
        };
    }
    let sum = logits.iter().sum::<f32>() + (-highest).exp();
    let scale = class_weight / sum;
    for logit in logits.iter_mut() {
        *logit *= scale;
    }
    logits[label] -= class_weight;
    class_weight * (sum.ln() + margin)
}
