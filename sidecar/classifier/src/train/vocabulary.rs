//! Chooses the words that get a vector, and embeds each alone.

use std::collections::HashSet;

use ndarray::Array2;
use serde_json::Value;
use signalbox_files::{FileError, read_text};
use signalbox_intent::model::features::{MAX_COMPOUND_CHARS, for_each_piece};
use signalbox_intent::table::{Key, Table};
use signalbox_intent::text::{Span, Text, TokenKind, is_han, normalise};

use super::dataset::Sample;
use super::encoder::Encoder;
use super::linear::SparseRow;
use super::normalizer::Normalizer;
use crate::cache::Cache;
use crate::error::Result;

/// The most words of the encoder's vocabulary that are kept in Latin script.
const MAX_LATIN_WORDS: usize = 26_000;
/// The same for Chinese.
const MAX_CHINESE_WORDS: usize = 12_000;
/// The most words that are added from the examples.
const MAX_DOMAIN_WORDS: usize = 10_000;
/// What WordPiece, SentencePiece and byte-level BPE put before a piece to show where words start.
const PIECE_MARKERS: [char; 3] = ['#', '▁', 'Ġ'];

pub struct Vocabulary {
    pub words: Vec<String>,
    /// Each word's position in `words`, which is its row in `vectors`.
    pub rows: Table,
    pub vectors: Array2<f32>,
}

impl Vocabulary {
    pub fn new(encoder: &Encoder, samples: &[Sample], cache: &Cache) -> Result<Self> {
        let mut words = common_words(encoder)?;
        let texts: Vec<&str> = words.iter().map(String::as_str).collect();
        let mut vectors = encoder.embed_all(&texts, "the vocabulary", cache)?;
        // What all lone words share says only that they are lone words.
        let normalizer = Normalizer::fit(vectors.clone(), encoder.layers());

        let domain_words = domain_words(encoder, samples, &words);
        let domain_vectors = encoder.embed_all(&domain_words, "the examples' own words", cache)?;
        for vector in domain_vectors.rows() {
            vectors
                .push_row(vector)
                .expect("every vector has the encoder's length");
        }
        words.extend(domain_words.into_iter().map(str::to_owned));

        let numbered = words.iter().enumerate();
        let rows = Table::new(numbered.map(|(row, word)| (Key::of(word), row as u32)));
        Ok(Self {
            words,
            rows,
            vectors: normalizer.apply(vectors),
        })
    }

    /// A text's words, each once, weighted so that a long text's sum is about as long as a short
    /// one's.
    pub fn bag_of_words(&self, text: Span<'_>) -> SparseRow {
        let mut pieces = Vec::new();
        for_each_piece(&self.rows, text, |row, weight| {
            pieces.push((row as usize, weight));
        });
        pieces.sort_by_key(|&(row, _)| row);
        let scale = total_weight(&pieces).max(1.0).sqrt();

        let mut bag = SparseRow::new();
        for repeats in pieces.chunk_by(|(a, _), (b, _)| a == b) {
            let (row, _) = repeats[0];
            bag.push((row, total_weight(repeats) / scale));
        }
        bag
    }
}

fn total_weight(pieces: &[(usize, f32)]) -> f32 {
    pieces.iter().map(|(_, weight)| weight).sum()
}

/// The commonest Latin and Chinese words of the encoder's tokenizer.
fn common_words(encoder: &Encoder) -> Result<Vec<String>> {
    let path = encoder.tokenizer_file();
    let tokenizer: Value =
        serde_json::from_str(&read_text(path)?).map_err(|cause| FileError::new(path, cause))?;

    let mut latin = Vec::new();
    let mut chinese = Vec::new();
    let mut seen = HashSet::new();
    for piece in pieces_by_frequency(&tokenizer) {
        let word = Text::new(normalise(piece.trim_start_matches(PIECE_MARKERS)).to_lowercase());
        let list = if is_latin_word(&word) {
            &mut latin
        } else if is_chinese_word(&word) {
            &mut chinese
        } else {
            continue;
        };
        if encoder.can_read(word.as_str()) && seen.insert(Key::of(word.as_str())) {
            list.push(word.into_string());
        }
    }
    if latin.is_empty() && chinese.is_empty() {
        return Err(FileError::new(path, "this tokenizer's vocabulary holds no words").into());
    }
    latin.truncate(MAX_LATIN_WORDS);
    chinese.truncate(MAX_CHINESE_WORDS);
    Ok(latin.into_iter().chain(chinese).collect())
}

/// The pieces of a `tokenizer.json` in order of id, which is their order of frequency.
fn pieces_by_frequency(tokenizer: &Value) -> Vec<&str> {
    match &tokenizer["model"]["vocab"] {
        // WordPiece and BPE map each piece to its id.
        Value::Object(ids) => {
            let mut pieces: Vec<(u64, &str)> = ids
                .iter()
                .filter_map(|(piece, id)| Some((id.as_u64()?, piece.as_str())))
                .collect();
            pieces.sort_unstable();
            pieces.into_iter().map(|(_, piece)| piece).collect()
        }
        // Unigram lists each piece with its score.
        Value::Array(pairs) => pairs.iter().filter_map(|pair| pair[0].as_str()).collect(),
        _ => Vec::new(),
    }
}

fn is_latin_word(text: &Text) -> bool {
    let is_one_word = matches!(text.span().tokens, [token] if token.kind == TokenKind::Word);
    is_one_word && text.as_str().is_ascii()
}

fn is_chinese_word(text: &Text) -> bool {
    let tokens = text.span().tokens;
    (1..=MAX_COMPOUND_CHARS).contains(&tokens.len())
        && tokens.iter().all(|token| is_han(token.first))
}

/// The examples' words that `common` lacks, such as product names. Serial numbers are not words.
fn domain_words<'a>(encoder: &Encoder, samples: &'a [Sample], common: &[String]) -> Vec<&'a str> {
    let mut seen: HashSet<Key> = common.iter().map(|word| Key::of(word)).collect();
    samples
        .iter()
        .filter(|sample| sample.intent.is_some())
        .flat_map(|sample| sample.text.span().word_texts())
        .filter(|word| word.contains(char::is_alphabetic))
        .filter(|word| seen.insert(Key::of(word)) && encoder.can_read(word))
        .take(MAX_DOMAIN_WORDS)
        .collect()
}
