//! What goes into a graph and what comes out, under either runtime.

use tokenizers::Encoding;

/// What a model makes of a sequence.
pub(crate) struct Output {
    /// The graph's first output.
    pub values: Vec<f32>,
    /// The middle layer's vector of each token, if it is read.
    pub middle: Option<Vec<f32>>,
    /// The length of the last axis.
    pub width: usize,
}

/// The values that a graph's input of this name takes.
pub(super) fn input_values(name: &str, encoding: &Encoding) -> Vec<i64> {
    match (name, encoding.type_ids()) {
        ("attention_mask", _) => vec![1; encoding.len()],
        ("token_type_ids", Some(types)) => types.iter().map(|&kind| kind.into()).collect(),
        ("token_type_ids", None) => vec![0; encoding.len()],
        ("position_ids", _) => (0..).take(encoding.len()).collect(),
        _ => encoding.ids().iter().map(|&id| id.into()).collect(),
    }
}
