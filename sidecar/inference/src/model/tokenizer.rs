use std::path::PathBuf;

use signalbox_files::FileError;
use tokenizers::{EncodeOptions, Encoding, Inputs, Override, TruncationParams};

use crate::error::Result;
use crate::hub::ModelSource;

const CHINESE_SAMPLE: &str = "请问如何配置网关的限流规则并查询订单退款进度";
const UNKNOWN_TOKENS: [&str; 2] = ["[UNK]", "<unk>"];

/// A tokenizer that ignores the padding and truncation saved with it, and reads `[SEP]` in a text
/// as text.
pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub(super) path: PathBuf,
}

impl Tokenizer {
    pub fn open(source: &ModelSource) -> Result<Self> {
        let path = source.file("tokenizer.json")?;
        let inner = tokenizers::from_file(&path).map_err(|cause| FileError::new(&path, cause))?;
        Ok(Self { inner, path })
    }

    /// With a `limit`, the model's input, special tokens included; without one, the bare tokens of
    /// the whole text.
    pub(super) fn encode(
        &self,
        input: Inputs,
        limit: Option<usize>,
    ) -> tokenizers::Result<Encoding> {
        let mut options = EncodeOptions::no_specials()
            .with_encode_special_tokens(true)
            .without_padding();
        options.truncation = Override::Off;
        if let Some(limit) = limit {
            let mut truncation = TruncationParams::default();
            truncation.max_length = limit;
            options = options
                .with_add_special_tokens(true)
                .with_truncation(truncation);
        }
        let mut encodings = self.inner.encode(input, &options).wait()?;
        encodings
            .pop()
            .ok_or_else(|| "the tokenizer returned nothing".into())
    }

    /// The text's tokens, or its bytes, which are never fewer, if it cannot be tokenized.
    pub fn count(&self, text: &str) -> usize {
        self.encode(text.into(), None)
            .map_or(text.len(), |encoding| encoding.len())
    }

    /// English vocabularies turn most Chinese characters into the unknown token, or into several
    /// bytes each.
    pub fn reads_chinese(&self) -> bool {
        let Ok(encoding) = self.encode(CHINESE_SAMPLE.into(), None) else {
            return false;
        };
        let unknown = UNKNOWN_TOKENS.map(|token| self.inner.token_to_id(token));
        let has_unknown = encoding.ids().iter().any(|&id| unknown.contains(&Some(id)));
        // Some tokenizers put a mark for the start of a word before the first character.
        let max_tokens = CHINESE_SAMPLE.chars().count() + 1;
        !has_unknown && encoding.len() <= max_tokens
    }
}
