//! Turns a model's vector of each token into one vector for the text.

use super::config::Pooling;
use crate::model::Output;

/// The pooled last layer, followed by the mean of the middle layer if that was read.
pub(super) fn pool(output: &Output, pooling: Pooling) -> Vec<f32> {
    let mut pooled = pool_layer(&output.values, output.width, pooling);
    if let Some(middle) = &output.middle {
        pooled.extend(pool_layer(middle, output.width, Pooling::Mean));
    }
    pooled
}

/// A graph that pools for itself gives one row, which every mode leaves as it is. The mean needs no
/// division, since the vector is normalised next.
fn pool_layer(values: &[f32], width: usize, pooling: Pooling) -> Vec<f32> {
    let mut tokens = values.chunks_exact(width.max(1));
    let first = if pooling == Pooling::LastToken {
        tokens.next_back()
    } else {
        tokens.next()
    };
    let mut pooled = first.unwrap_or_default().to_vec();
    match pooling {
        Pooling::Mean => {
            for token in tokens {
                for (sum, value) in pooled.iter_mut().zip(token) {
                    *sum += value;
                }
            }
        }
        Pooling::Max => {
            for token in tokens {
                for (max, value) in pooled.iter_mut().zip(token) {
                    *max = max.max(*value);
                }
            }
        }
        Pooling::Cls | Pooling::LastToken => {}
    }
    pooled
}
