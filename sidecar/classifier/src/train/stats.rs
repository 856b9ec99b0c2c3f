//! Summaries of a set of scores.

use ndarray::aview1;
use serde::{Deserialize, Serialize};

/// Values in ascending order.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sorted(Vec<f32>);

impl Sorted {
    pub fn new(values: impl IntoIterator<Item = f32>) -> Self {
        let mut values: Vec<f32> = values.into_iter().collect();
        values.sort_by(f32::total_cmp);
        Self(values)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn retain_up_to(&mut self, limit: f32) {
        self.0.retain(|&value| value <= limit);
    }

    /// The value under which this `share` of them lie, or 1 if there are none.
    pub fn quantile(&self, share: f32) -> f32 {
        let index = (self.len() as f32 * share) as usize;
        self.0.get(index).or(self.0.last()).copied().unwrap_or(1.0)
    }

    pub fn median(&self) -> f32 {
        self.quantile(0.5)
    }

    pub fn gaussian(&self) -> Gaussian {
        let values = aview1(&self.0);
        let mean = values.mean().unwrap_or(0.0);
        let variance = (&values - mean).pow2().mean().unwrap_or(0.0);
        Gaussian { mean, variance }
    }
}

pub struct Gaussian {
    pub mean: f32,
    pub variance: f32,
}
