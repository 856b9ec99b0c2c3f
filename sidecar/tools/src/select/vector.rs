//! Arithmetic on embeddings.

use signalbox_search::dot;

/// The mean of a few vectors says little about what tools have in common, so it is taken over this
/// many zeros more.
const MEAN_DAMPING: f32 = 20.0;

pub(super) type Vector = Vec<f32>;

/// What a set of vectors has in common. Subtracting it keeps a vague tool from being near to every
/// request.
pub(super) struct Centroid(Vector);

impl Centroid {
    pub fn of<'a>(dimensions: usize, vectors: impl ExactSizeIterator<Item = &'a Vector>) -> Self {
        let share = 1.0 / (vectors.len() as f32 + MEAN_DAMPING);
        let mut mean = vec![0.0; dimensions];
        for vector in vectors {
            add_scaled(&mut mean, vector, share);
        }
        Self(mean)
    }

    /// `vector` less the centroid, at unit length.
    pub fn subtract_from(&self, vector: &[f32]) -> Vector {
        let mut difference = scaled(vector, 1.0);
        add_scaled(&mut difference, &self.0, -1.0);
        normalize(difference)
    }
}

pub(super) fn add_scaled(sum: &mut [f32], vector: &[f32], weight: f32) {
    for (sum, value) in sum.iter_mut().zip(vector) {
        *sum += weight * value;
    }
}

pub(super) fn scaled(vector: &[f32], weight: f32) -> Vector {
    let mut result = vec![0.0; vector.len()];
    add_scaled(&mut result, vector, weight);
    result
}

pub(super) fn normalize(vector: Vector) -> Vector {
    let length = dot(&vector, &vector).sqrt().max(f32::EPSILON);
    vector.into_iter().map(|value| value / length).collect()
}
