//! What a build notices about the documents that it indexes.

use serde::{Deserialize, Serialize};
use signalbox_inference::Embedder;
use signalbox_ingest::{Chunk, DocKey};
use signalbox_search::dot;

const MAX_LISTED: usize = 100;
/// The embedder reads a chunk if it understands at least this share of it.
const MIN_UNDERSTOOD: f32 = 0.5;
/// Below this cosine to the rest of its document, a chunk is about something else.
const MIN_ON_TOPIC_COSINE: f32 = 0.1;
/// With fewer chunks, there is no telling which of them is the odd one.
const MIN_CHUNKS_FOR_TOPIC: usize = 3;
/// In sound text, at least one visible character in this many is a letter or digit.
const LETTER_ONE_IN: usize = 4;
/// In sound text, at most one visible character in this many is broken.
const BROKEN_ONE_IN: usize = 20;

/// A chunk that is unlikely to help anyone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Incoherent {
    /// The chunk.
    pub chunk_id: String,
    /// Its file.
    pub source: String,
    /// Its first line there.
    pub line: u32,
    /// What is wrong with it.
    pub reason: String,
}

/// What a build noticed. None of it stops a version from serving. Each list keeps its first hundred
/// entries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    /// How many chunks look incoherent.
    pub incoherent_chunks: usize,
    /// The first of them.
    pub incoherent: Vec<Incoherent>,
    /// Documents that hold no text.
    pub empty: Vec<String>,
    /// How many chunks are in a script that the embedder does not read.
    pub unreadable_chunks: usize,
}

impl Notes {
    /// Examines one document's chunks, whose vectors are laid end to end.
    pub(super) fn examine(
        &mut self,
        key: &DocKey,
        source: &str,
        chunks: &[Chunk],
        vectors: &[f32],
        embedder: &Embedder,
    ) {
        if chunks.is_empty() {
            if self.empty.len() < MAX_LISTED {
                self.empty.push(key.to_string());
            }
            return;
        }
        let dimensions = vectors.len() / chunks.len();
        let topic = Topic::new(vectors, dimensions);
        for (chunk, vector) in chunks.iter().zip(vectors.chunks_exact(dimensions)) {
            let is_readable = embedder.understands(&chunk.text) >= MIN_UNDERSTOOD;
            if !is_readable {
                self.unreadable_chunks += 1;
            }
            let is_off_topic = is_readable
                && chunks.len() >= MIN_CHUNKS_FOR_TOPIC
                && topic.cosine_to_rest(vector) < MIN_ON_TOPIC_COSINE;
            let reason = if is_garbled(&chunk.text) {
                "it is mostly symbols or broken characters"
            } else if chunk.tokens as usize > embedder.max_document_tokens() {
                "it cannot be cut to fit the embedder, which misses its end"
            } else if is_off_topic {
                "it is unlike the rest of its document"
            } else {
                continue;
            };
            self.add_incoherent(chunk, source, reason);
        }
    }

    fn add_incoherent(&mut self, chunk: &Chunk, source: &str, reason: &str) {
        self.incoherent_chunks += 1;
        if self.incoherent.len() < MAX_LISTED {
            self.incoherent.push(Incoherent {
                chunk_id: chunk.hex_id(),
                source: source.to_owned(),
                line: chunk.lines[0],
                reason: reason.to_owned(),
            });
        }
    }
}

/// The sum of a document's unit vectors.
struct Topic {
    sum: Vec<f32>,
    squared_length: f32,
}

impl Topic {
    fn new(vectors: &[f32], dimensions: usize) -> Self {
        let mut sum = vec![0.0; dimensions];
        for vector in vectors.chunks_exact(dimensions) {
            for (total, value) in sum.iter_mut().zip(vector) {
                *total += value;
            }
        }
        Self {
            squared_length: dot(&sum, &sum),
            sum,
        }
    }

    /// The cosine between one of the vectors and the sum of the others.
    fn cosine_to_rest(&self, vector: &[f32]) -> f32 {
        let with_all = dot(vector, &self.sum);
        let rest_squared_length = self.squared_length - 2.0 * with_all + 1.0;
        (with_all - 1.0) / rest_squared_length.max(f32::EPSILON).sqrt()
    }
}

fn is_garbled(text: &str) -> bool {
    let mut visible = 0;
    let mut letters = 0;
    let mut broken = 0;
    for character in text.chars().filter(|character| !character.is_whitespace()) {
        visible += 1;
        letters += usize::from(character.is_alphanumeric());
        broken += usize::from(is_broken(character));
    }
    letters * LETTER_ONE_IN < visible || broken * BROKEN_ONE_IN > visible
}

/// A failed decoding leaves control, replacement and private-use characters.
fn is_broken(character: char) -> bool {
    character.is_control() || matches!(character, '\u{FFFD}' | '\u{E000}'..='\u{F8FF}')
}
