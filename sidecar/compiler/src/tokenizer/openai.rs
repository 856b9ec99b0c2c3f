//! OpenAI's encodings, rewritten as `tokenizers` models so that the filter needs only one
//! tokenizer.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use signalbox_files::{cache_dir, write_atomically};
use tiktoken_rs::CoreBPE;

use super::files::Result;

const CL100K_PATTERN: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

struct Encoding {
    name: &'static str,
    ranks: fn() -> &'static CoreBPE,
    /// Ranks from here on are special tokens, which the API does not let a client's text become.
    ordinary_tokens: u32,
    pattern: &'static str,
}

const ENCODINGS: [Encoding; 2] = [
    Encoding {
        name: "o200k_base",
        ranks: tiktoken_rs::o200k_base_singleton,
        ordinary_tokens: 199_998,
        pattern: tiktoken_rs::O200K_BASE_PAT_STR,
    },
    Encoding {
        name: "cl100k_base",
        ranks: tiktoken_rs::cl100k_base_singleton,
        ordinary_tokens: 100_256,
        pattern: CL100K_PATTERN,
    },
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    ENCODINGS.iter().map(|encoding| encoding.name)
}

/// The tokenizer for the encoding `name`, or `None` when it is not one.
pub(super) fn tokenizer(name: &str) -> Result<Option<String>> {
    let Some(encoding) = ENCODINGS.iter().find(|encoding| encoding.name == name) else {
        return Ok(None);
    };
    let version = env!("CARGO_PKG_VERSION");
    let cached = cache_dir().join(format!("encodings/{name}-{version}.json"));
    if let Ok(json) = std::fs::read_to_string(&cached) {
        return Ok(Some(json));
    }
    let json = convert(encoding)?.to_string();
    if let Err(error) = write_atomically(&cached, json.as_bytes()) {
        tracing::warn!(
            "{} cannot be written, so {name} is converted on every load: {error}",
            cached.display()
        );
    }
    Ok(Some(json))
}

fn convert(encoding: &Encoding) -> Result<Value> {
    let bpe = (encoding.ranks)();
    let mut tokens = Vec::new();
    for rank in 0..encoding.ordinary_tokens {
        tokens.push(bpe.decode_bytes(&[rank])?);
    }
    let ranks: HashMap<&[u8], usize> = tokens
        .iter()
        .enumerate()
        .map(|(rank, token)| (token.as_slice(), rank))
        .collect();

    let alphabet = ByteAlphabet::new();
    let mut vocab = Map::new();
    let mut merges = Vec::new();
    for (rank, token) in tokens.iter().enumerate() {
        vocab.insert(alphabet.spell(token), rank.into());
        if let Some((left, right)) = last_merge(token, &ranks) {
            merges.push(json!([alphabet.spell(left), alphabet.spell(right)]));
        }
    }
    let mut tokenizer = json!({
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": pre_tokenizer(encoding.pattern),
        "model": {"type": "BPE", "ignore_merges": true, "vocab": vocab, "merges": merges},
    });
    tokenizers::canonicalize_value(&mut tokenizer)?;
    Ok(tokenizer)
}

/// Splits text at `pattern`, and spells each piece's bytes.
fn pre_tokenizer(pattern: &str) -> Value {
    let split = json!({
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": false,
    });
    let byte_level = json!({
        "type": "ByteLevel",
        "add_prefix_space": false,
        "trim_offsets": true,
        "use_regex": false,
    });
    json!({"type": "Sequence", "pretokenizers": [split, byte_level]})
}

/// The two halves that `token` is made from. tiktoken joins any two neighbours that form a token,
/// but inside one token the joins always come in the same order, so one pair for each token is
/// enough.
fn last_merge<'t>(token: &'t [u8], ranks: &HashMap<&[u8], usize>) -> Option<(&'t [u8], &'t [u8])> {
    // The offsets between pieces, with both ends, so two pieces have three.
    let mut bounds: Vec<usize> = (0..=token.len()).collect();
    while bounds.len() > 3 {
        let joins = bounds
            .array_windows()
            .enumerate()
            .filter_map(|(index, &[start, _, end])| {
                let rank = ranks.get(&token[start..end])?;
                Some((rank, index))
            });
        let (_, index) = joins.min()?;
        bounds.remove(index + 1);
    }
    match bounds[..] {
        [_, middle, _] => Some(token.split_at(middle)),
        _ => None,
    }
}

/// The characters with which byte-level vocabularies spell bytes. Printable ones stand for
/// themselves, and the others take the code points from U+0100 on.
struct ByteAlphabet(Vec<char>);

impl ByteAlphabet {
    fn new() -> Self {
        let mut substitutes = '\u{100}'..;
        let characters = (0..=u8::MAX).filter_map(|byte| match byte {
            b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte)),
            _ => substitutes.next(),
        });
        Self(characters.collect())
    }

    fn spell(&self, bytes: &[u8]) -> String {
        bytes
            .iter()
            .map(|&byte| self.0[usize::from(byte)])
            .collect()
    }
}
