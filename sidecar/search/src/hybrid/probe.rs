use crate::row_set::RowSet;

/// The rest of a longer query is not read.
const MAX_QUERY_BYTES: usize = 16 << 10;

/// One search.
#[derive(Debug, Clone, Copy)]
pub struct Probe<'a> {
    /// The query.
    pub text: &'a str,
    /// Its unit vector.
    pub vector: &'a [f32],
    /// How many rows the caller wants.
    pub k: usize,
    /// The rows that may be returned, if not all.
    pub allowed: Option<&'a RowSet>,
    /// How unsure the classifier is of the query's intent, from 0 to 1.
    pub intent_entropy: f32,
    /// How far the embedder can be trusted with the query's script, from 0 to 1.
    pub understood: f32,
    /// The cosine that the embedder gives to unrelated texts.
    pub baseline: f32,
}

impl<'a> Probe<'a> {
    /// A search of all rows, with a vector that can be trusted in full.
    pub fn new(text: &'a str, vector: &'a [f32], k: usize) -> Self {
        let text = &text[..text.floor_char_boundary(MAX_QUERY_BYTES)];
        Self {
            text,
            vector,
            k,
            allowed: None,
            intent_entropy: 0.0,
            understood: 1.0,
            baseline: 0.0,
        }
    }
}
