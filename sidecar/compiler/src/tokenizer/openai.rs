//! OpenAI's encodings, rewritten as `tokenizers` models so that the filter needs only one
//! tokenizer.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use signalbox_files::{cache_dir, write_atomically};
use tiktoken_rs::CoreBPE;

use super::Result;

const CL100K_PATTERN: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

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
    let cached = cache_dir().join(format!(
        "encodings/{name}-{}.json",
        env!("CARGO_PKG_VERSION")
    ));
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
    let tokens = (0..encoding.ordinary_tokens).map(|rank| bpe.decode_bytes(&[rank]));
    let tokens = tokens.collect::<std::result::Result<Vec<_>, _>>()?;
    let ranks: HashMap<&[u8], usize> = tokens
        .iter()
        .enumerate()
        .map(|(rank, token)| (token.as_slice(), rank))
        .collect();
    let alphabet = byte_alphabet();
    let spell = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|&byte| alphabet[usize::from(byte)])
            .collect::<String>()
    };
    let vocab: Map<String, Value> = tokens
        .iter()
        .enumerate()
        .map(|(rank, token)| (spell(token), rank.into()))
        .collect();
    let merges = tokens
        .iter()
        .filter_map(|token| last_merge(token, &ranks))
        .map(|(left, right)| json!([spell(left), spell(right)]));
    let mut tokenizer = json!({
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": encoding.pattern}, "behavior": "Isolated", "invert": false},
            {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false},
        ]},
        "model": {"type": "BPE", "ignore_merges": true, "vocab": vocab, "merges": merges.collect::<Vec<_>>()},
    });
    tokenizers::canonicalize_value(&mut tokenizer)?;
    Ok(tokenizer)
}

/// The two halves that `token` is made from. tiktoken joins any two neighbours that form a token,
/// but inside one token the joins always come in the same order, so one pair for each token is
/// enough.
fn last_merge<'t>(token: &'t [u8], ranks: &HashMap<&[u8], usize>) -> Option<(&'t [u8], &'t [u8])> {
    let mut bounds: Vec<usize> = (0..=token.len()).collect();
    while bounds.len() > 3 {
        let joins = bounds
            .windows(3)
            .enumerate()
            .filter_map(|(i, pair)| Some((ranks.get(&token[pair[0]..pair[2]])?, i)));
        let (_, first) = joins.min()?;
        bounds.remove(first + 1);
    }
    (bounds.len() == 3).then(|| token.split_at(bounds[1]))
}

/// The characters with which byte-level vocabularies spell bytes: printable ones stand for
/// themselves.
fn byte_alphabet() -> Vec<char> {
    let mut stand_ins = '\u{100}'..;
    let spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    };
    (0..=u8::MAX).filter_map(spell).collect()
}
