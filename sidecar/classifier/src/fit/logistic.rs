//! Multinomial logistic regression over dense and sparse features.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::linear::Bag;
use super::minimise::minimise;

/// The weight of the weights' squared size against the loss, for rows of about unit length.
const PENALTY: f32 = 0.015;
const STEPS: usize = 40;
/// Rows are taken this many at a time, so that memory does not grow with their product with the
/// classes.
const BLOCK: usize = 512;
/// A logit this far below the highest adds nothing that an `f32` can hold.
const NEGLIGIBLE: f32 = -16.0;

/// What to learn from.
pub struct Problem<'a> {
    pub dense: &'a Array2<f32>,
    pub sparse: &'a [Bag],
    pub labels: &'a [usize],
    pub classes: usize,
}

pub struct Weights {
    /// A row for each class.
    pub dense: Array2<f32>,
    /// For each sparse feature, its weight for each class in which it occurs.
    pub sparse: Vec<Vec<(u16, f32)>>,
}

/// The class of each sparse weight, and where each feature's weights lie.
struct Layout {
    classes: Vec<u16>,
    features: Vec<Range<usize>>,
}

impl Problem<'_> {
    pub fn solve(&self) -> Weights {
        let layout = self.layout();
        let shape = (self.classes, self.dense.ncols());
        let mut counts = vec![0.0_f32; self.classes];
        self.labels.iter().for_each(|&label| counts[label] += 1.0);
        // Half way to equal classes: a thin intent is not drowned, and a common one stays the
        // better guess.
        let importance: Vec<f32> = counts
            .iter()
            .map(|it| (self.labels.len() as f32 / self.classes as f32 / it).sqrt())
            .collect();

        let start = Array1::zeros(shape.0 * shape.1 + layout.classes.len());
        let mut solution = minimise(start, STEPS, |point| {
            self.evaluate(point, &layout, &importance)
        })
        .to_vec();
        let sparse = solution.split_off(shape.0 * shape.1);
        let weights_of = |at: &Range<usize>| {
            at.clone()
                .map(|at| (layout.classes[at], sparse[at]))
                .collect()
        };
        Weights {
            dense: Array2::from_shape_vec(shape, solution)
                .expect("the solution starts with the dense weights"),
            sparse: layout.features.iter().map(weights_of).collect(),
        }
    }

    fn layout(&self) -> Layout {
        let rows = self.sparse.iter().zip(self.labels);
        let mut pairs: Vec<_> = rows
            .flat_map(|(bag, &label)| bag.iter().map(move |it| (it.0, label as u16)))
            .collect();
        pairs.sort_unstable();
        pairs.dedup();
        let first_of = |feature| pairs.partition_point(|pair| pair.0 < feature);
        Layout {
            features: (0..pairs.last().map_or(0, |it| it.0 + 1))
                .map(|it| first_of(it)..first_of(it + 1))
                .collect(),
            classes: pairs.iter().map(|pair| pair.1).collect(),
        }
    }

    fn evaluate(
        &self,
        point: &Array1<f32>,
        layout: &Layout,
        importance: &[f32],
    ) -> (f64, Array1<f32>) {
        const CONTIGUOUS: &str = "a point is one vector that starts with the dense weights";
        let shape = (self.classes, self.dense.ncols());
        let mut loss = f64::from(PENALTY / 2.0 * point.dot(point));
        let mut gradient = point * PENALTY;
        let (dense, sparse) = point
            .as_slice()
            .expect(CONTIGUOUS)
            .split_at(shape.0 * shape.1);
        let (dense_gradient, sparse_gradient) = gradient
            .as_slice_mut()
            .expect(CONTIGUOUS)
            .split_at_mut(dense.len());
        let dense = ArrayView2::from_shape(shape, dense).expect(CONTIGUOUS);
        let mut dense_gradient =
            ArrayViewMut2::from_shape(shape, dense_gradient).expect(CONTIGUOUS);

        let mut block = Array2::zeros((BLOCK, self.classes));
        for (first, inputs) in (0..)
            .step_by(BLOCK)
            .zip(self.dense.axis_chunks_iter(Axis(0), BLOCK))
        {
            let mut errors = block.slice_mut(s![..inputs.nrows(), ..]);
            general_mat_mul(1.0, &inputs, &dense.t(), 0.0, &mut errors);
            for (row, logits) in (first..).zip(
                errors
                    .as_slice_mut()
                    .expect(CONTIGUOUS)
                    .chunks_mut(self.classes),
            ) {
                let features = self.sparse[row].iter();
                let features =
                    features.map(|&(feature, value)| (layout.features[feature].clone(), value));
                for (at, value) in features.clone() {
                    for (&class, weight) in layout.classes[at.clone()].iter().zip(&sparse[at]) {
                        logits[usize::from(class)] += value * weight;
                    }
                }
                let label = self.labels[row];
                loss += f64::from(into_errors(logits, label, importance[label]));
                for (at, value) in features {
                    for (&class, slope) in layout.classes[at.clone()]
                        .iter()
                        .zip(&mut sparse_gradient[at])
                    {
                        *slope += value * logits[usize::from(class)];
                    }
                }
            }
            general_mat_mul(1.0, &errors.t(), &inputs, 1.0, &mut dense_gradient);
        }
        (loss, gradient)
    }
}

/// Replaces logits with the gradient of their loss, which it returns.
///
/// "None of them" takes part with a fixed logit of zero, so that a logit's size means something
/// even with one class.
fn into_errors(logits: &mut [f32], label: usize, importance: f32) -> f32 {
    let highest = logits.iter().copied().fold(0.0, f32::max);
    let margin = highest - logits[label];
    logits.iter_mut().for_each(|it| {
        *it = if *it - highest < NEGLIGIBLE {
            0.0
        } else {
            (*it - highest).exp()
        }
    });
    let sum = logits.iter().sum::<f32>() + (-highest).exp();
    let scale = importance / sum;
    logits.iter_mut().for_each(|it| *it *= scale);
    logits[label] -= importance;
    importance * (sum.ln() + margin)
}
