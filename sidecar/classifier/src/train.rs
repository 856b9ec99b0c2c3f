//! Trains the filter's model and the sidecar's tier on the examples.
//!
//! Everything is trained once for each fold of a cross-validation, and once on all examples.
//! Calibration, thresholds, warnings and whether the sidecar is worth asking all come from the
//! held-out predictions. Training repeats bit for bit, so that replicas agree on a bundle.

mod augment;
mod calibrate;
mod dataset;
mod distil;
mod encoder;
mod encoder_head;
mod filter_model;
mod held_out;
mod lbfgs;
mod linear;
mod logistic;
mod ngrams;
mod normalizer;
mod prediction;
mod stats;
mod trainer;
mod vocabulary;
mod warnings;

pub use self::encoder::Encoder;
pub use self::encoder_head::EncoderHead;
pub use self::held_out::HeldOut;
pub use self::trainer::{Trained, train};
