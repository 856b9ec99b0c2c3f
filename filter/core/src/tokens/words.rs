//! Counts of words seen before. A new message is mostly old words, and in wasm a look-up is several
//! times faster than the tokenizer's own splitting.

use tokenizers::Tokenizer;
use tokenizers::pipeline::{Normalizer, PreTokenizer};
use tokenizers::pre_tokenizers::SplitPattern;
use wide::{i8x16, u8x16};

use super::cache::Cache;

/// A word is remembered if the next one starts within this many bytes of its start.
const BLOCK: usize = 16;

/// Here a word starts at a space after a visible ASCII character, or at one of `()*+,-./` after an
/// ASCII letter.
pub(super) struct Words(Cache);

impl Words {
    /// `None` unless `tokenizer` reads each word alike whatever stands beside it, as those of GPT's
    /// family do.
    pub fn of(tokenizer: &Tokenizer) -> Option<Self> {
        let steps = match tokenizer.get_pre_tokenizer() {
            PreTokenizer::Sequence(sequence) => sequence.pre_tokenizers(),
            only => std::slice::from_ref(only),
        };
        let mut added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let keeps_words_apart = steps.iter().any(is_pattern)
            && steps.iter().all(|step| {
                is_pattern(step) || matches!(step, PreTokenizer::Digits(_) | PreTokenizer::None)
            })
            && tokenizer
                .get_normalizers()
                .iter()
                .all(|normalizer| matches!(normalizer, Normalizer::NFC(_)))
            && tokenizer.get_piece_normalizer().is_none()
            && added.all(|(_, token)| {
                !token.rstrip
                    && !token.single_word
                    && long_word_end(&token.content) == token.content.len()
            });
        keeps_words_apart.then(|| Self(Cache::new()))
    }

    /// The tokens of `text`. Its long words are joined, and tokenized in one call.
    pub fn count(&self, text: &str, mut tokenize: impl FnMut(&str) -> usize) -> usize {
        let mut total: usize = 0;
        let mut long_words = String::new();
        let mut rest = text;
        while !rest.is_empty() {
            let block = first_block(rest.as_bytes());
            let short = word_end(block);
            let (word, after) = rest
                .split_at_checked(short.unwrap_or_else(|| long_word_end(rest)))
                .unwrap_or((rest, ""));
            if short.is_some() {
                let key = padded(block, word.len());
                total = total.saturating_add(self.0.get_or_count_word(key, || tokenize(word)));
            } else if word.starts_with(' ') || long_words.is_empty() {
                long_words.push_str(word);
            } else {
                // Without a space, it could run together with the one before.
                total = total.saturating_add(tokenize(word));
            }
            rest = after;
        }
        if !long_words.is_empty() {
            total = total.saturating_add(tokenize(&long_words));
        }
        total
    }
}

/// The tokenizer is built with no regex engine, so it runs only the patterns of GPT's family.
fn is_pattern(step: &PreTokenizer) -> bool {
    let PreTokenizer::Split(split) = step else {
        return false;
    };
    matches!(split.pattern, SplitPattern::Regex(_))
}

/// One bit for each of `bytes`, set if it is from `low` to `high`.
#[inline]
fn within(bytes: u8x16, low: u8, high: u8) -> u32 {
    let clamped = bytes.max(u8x16::splat(low)).min(u8x16::splat(high));
    clamped.simd_eq(bytes).to_bitmask()
}

/// The start of `text`, filled up with spaces.
#[inline]
fn first_block(text: &[u8]) -> u8x16 {
    u8x16::from(match text.first_chunk() {
        Some(block) => *block,
        None => std::array::from_fn(|at| text.get(at).copied().unwrap_or(b' ')),
    })
}

/// Where the first word that ends within `block` does.
#[inline]
fn word_end(block: u8x16) -> Option<usize> {
    let after_visible = within(block, b'!', b'~') << 1;
    let lower_case = block | u8x16::splat(0x20);
    let after_letter = within(lower_case, b'a', b'z') << 1;
    let spaces = within(block, b' ', b' ');
    let punctuation = within(block, b'(', b'/');
    let ends = (spaces & after_visible) | (punctuation & after_letter);
    (ends != 0).then(|| ends.trailing_zeros() as usize)
}

/// The first `length` bytes of `block`, and then zeros.
#[inline]
fn padded(block: u8x16, length: usize) -> [u64; 2] {
    let places = i8x16::from([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
    bytemuck::cast(bytemuck::cast::<_, i8x16>(block) & places.simd_lt(i8x16::splat(length as i8)))
}

fn long_word_end(text: &str) -> usize {
    // Blocks overlap, so that every two neighbours stand in one.
    let mut blocks = (0..text.len()).step_by(BLOCK - 1);
    let end = blocks
        .find_map(|start| start.checked_add(word_end(first_block(text.as_bytes().get(start..)?))?));
    end.unwrap_or(text.len())
}
