//! Where vectors are computed: in this process, or on a server.

use serde_json::json;

use super::config::EmbedderSettings;
use super::pooling::pool;
use super::profile::Profile;
use super::remote::Server;
use crate::error::Result;
use crate::hub::ModelSource;
use crate::model::{Layers, ModelOptions, Tokenizer, Transformer, Workload};
use crate::parallel::in_parallel;

/// The tokens that a model adds around a text, such as `[CLS]` and `[SEP]`.
pub(super) const SPECIAL_TOKENS: usize = 2;
/// A cautious estimate, for a server whose tokenizer is not named.
const ESTIMATED_BYTES_PER_TOKEN: usize = 3;
/// A text for a server is cut to this many bytes a token before its tokens are counted.
const MAX_BYTES_PER_TOKEN: usize = 8;
const FINGERPRINT_HEX_DIGITS: usize = 32;

pub(super) enum Backend {
    Local(Transformer),
    Remote {
        server: Server,
        tokenizer: Option<Tokenizer>,
    },
}

impl Backend {
    /// `source` holds a local model, or a server's tokenizer.
    pub fn open(
        settings: &EmbedderSettings,
        source: Option<&ModelSource>,
        profile: &Profile,
        layers: Layers,
    ) -> Result<Self> {
        if settings.url.is_none()
            && let Some(source) = source
        {
            let options = ModelOptions {
                file: settings.file.as_deref(),
                runtime: settings.runtime,
                max_tokens: profile.max_tokens,
                layers,
            };
            return Transformer::open(&settings.model, source, options).map(Self::Local);
        }
        let tokenizer = source.map(Tokenizer::open).transpose()?;
        let server = Server::new(settings.url.as_deref().unwrap_or_default(), settings)?;
        Ok(Self::Remote { server, tokenizer })
    }

    /// A hash of all that decides the vectors. It is stored beside them, so what goes into it must
    /// never change.
    pub fn fingerprint(&self, settings: &EmbedderSettings, profile: &Profile) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(json!(profile).to_string().as_bytes());
        match self {
            Self::Local(model) => {
                if model.reads_middle_layer() {
                    hasher.update(b"and the middle layer");
                }
                model.hash_files(&mut hasher)?;
            }
            Self::Remote { .. } => {
                // Servers that hold one model ignore the name, so the address counts too.
                let identity = json!([settings.url, settings.model, settings.tokenizer]);
                hasher.update(identity.to_string().as_bytes());
            }
        }
        Ok(hasher.finalize().to_hex()[..FINGERPRINT_HEX_DIGITS].to_owned())
    }

    /// Embeds one text that somebody is waiting for. The vector is not normalised.
    pub fn embed_one(&self, text: String, profile: &Profile) -> Result<Vec<f32>> {
        match self {
            Self::Local(model) => {
                let output = model.run(&text, None, Workload::Query)?;
                Ok(pool(&output, profile.pooling))
            }
            Self::Remote { server, .. } => {
                server.embed_query(self.fit_for_server(text, profile.max_tokens))
            }
        }
    }

    /// Embeds the texts of a build. The vectors are not normalised.
    pub fn embed_many(&self, texts: Vec<String>, profile: &Profile) -> Result<Vec<Vec<f32>>> {
        match self {
            Self::Local(model) => in_parallel(&texts, |text| {
                let output = model.run(text, None, Workload::Document)?;
                Ok(pool(&output, profile.pooling))
            }),
            Self::Remote { server, .. } => {
                let texts: Vec<String> = texts
                    .into_iter()
                    .map(|text| self.fit_for_server(text, profile.max_tokens))
                    .collect();
                server.embed_documents(&texts)
            }
        }
    }

    /// Servers refuse a text that is empty or over their limit, where a local model would cut it.
    fn fit_for_server(&self, mut text: String, max_tokens: usize) -> String {
        text.truncate(text.floor_char_boundary(max_tokens * MAX_BYTES_PER_TOKEN));
        while self.count_tokens(&text) > max_tokens - SPECIAL_TOKENS {
            let nine_tenths = text.len() * 9 / 10;
            text.truncate(text.floor_char_boundary(nine_tenths));
        }
        if text.is_empty() {
            text.push(' ');
        }
        text
    }

    pub fn count_tokens(&self, text: &str) -> usize {
        match self.tokenizer() {
            Some(tokenizer) => tokenizer.count(text),
            None => text.len().div_ceil(ESTIMATED_BYTES_PER_TOKEN),
        }
    }

    /// A server whose tokenizer is not named is taken to be.
    pub fn is_multilingual(&self) -> bool {
        self.tokenizer().is_none_or(Tokenizer::reads_chinese)
    }

    fn tokenizer(&self) -> Option<&Tokenizer> {
        match self {
            Self::Local(model) => Some(model.tokenizer()),
            Self::Remote { tokenizer, .. } => tokenizer.as_ref(),
        }
    }
}
