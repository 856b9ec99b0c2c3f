//! Brings the encoder's layers to one scale, so that a cosine weighs them as intended.

use ndarray::{Array2, Axis, aview1};
use serde::{Deserialize, Serialize};

use super::linear::unit_rows;

/// How much the encoder's last layer and its middle one count.
const LAYER_WEIGHTS: [f32; 2] = [1.0, 0.7];
const UNIT_LENGTHS: [f32; 2] = [1.0; 2];

/// Removes what a set of texts has in common, which in a middle layer is most of each vector.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Normalizer {
    centre: Vec<f32>,
    layer_width: usize,
}

impl Normalizer {
    /// Finds the centre of `vectors`, each of which is made of so many `layers`.
    pub fn fit(vectors: Array2<f32>, layers: usize) -> Self {
        let layer_width = vectors.ncols() / layers;
        let scaled = scale_layers(vectors, layer_width, UNIT_LENGTHS);
        let centre = scaled.mean_axis(Axis(0)).unwrap_or_default();
        Self {
            centre: centre.to_vec(),
            layer_width,
        }
    }

    /// The encoder's `vectors`, as unit vectors from the centre.
    pub fn apply(&self, vectors: Array2<f32>) -> Array2<f32> {
        let centred = scale_layers(vectors, self.layer_width, UNIT_LENGTHS) - aview1(&self.centre);
        unit_rows(scale_layers(centred, self.layer_width, LAYER_WEIGHTS))
    }
}

/// Scales each layer of each row to its length in `lengths`.
fn scale_layers(mut vectors: Array2<f32>, layer_width: usize, lengths: [f32; 2]) -> Array2<f32> {
    let layers = vectors.axis_chunks_iter_mut(Axis(1), layer_width);
    for (mut layer, length) in layers.zip(lengths) {
        let scaled = unit_rows(layer.to_owned()) * length;
        layer.assign(&scaled);
    }
    vectors
}
