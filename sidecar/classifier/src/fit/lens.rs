//! Brings the encoder's layers to one scale, so that a cosine weighs them as intended.

use ndarray::{Array1, Array2, Axis};
use serde::{Deserialize, Serialize};

use super::linear::unit_rows;

/// How much the encoder's last layer and its middle one count.
const LAYER_WEIGHTS: [f32; 2] = [1.0, 0.7];

/// Removes what a set of texts has in common, which in a middle layer is most of each vector.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lens {
    centre: Vec<f32>,
    layer_width: usize,
}

impl Lens {
    /// A lens for the texts that have these `vectors`, each made of so many `layers`.
    pub fn fit(vectors: &Array2<f32>, layers: usize) -> Self {
        let mut lens = Self {
            centre: Vec::new(),
            layer_width: vectors.ncols() / layers,
        };
        lens.centre = lens
            .scale_layers(vectors.clone(), [1.0; 2])
            .mean_axis(Axis(0))
            .unwrap_or_default()
            .to_vec();
        lens
    }

    /// The encoder's `vectors`, as unit vectors from the centre.
    pub fn apply(&self, vectors: Array2<f32>) -> Array2<f32> {
        let centred = self.scale_layers(vectors, [1.0; 2]) - Array1::from(self.centre.clone());
        unit_rows(self.scale_layers(centred, LAYER_WEIGHTS))
    }

    fn scale_layers(&self, mut vectors: Array2<f32>, lengths: [f32; 2]) -> Array2<f32> {
        for (mut layer, length) in vectors
            .axis_chunks_iter_mut(Axis(1), self.layer_width)
            .zip(lengths)
        {
            let scaled = unit_rows(layer.to_owned()) * length;
            layer.assign(&scaled);
        }
        vectors
    }
}
