//! An entry of `upstreams`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use signalbox_files::{OneOrMany, Secret};
use signalbox_protocol::policy::Personal;

/// A model server or provider.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamConfig {
    /// Its base URL, or `builtin` for a responder that only quotes passages. With none, Envoy's own
    /// route is kept. `${NAME}` and `${NAME:-default}` read the environment.
    pub url: Option<String>,
    /// Replaces the requested model.
    pub model: Option<String>,
    /// An OpenAI encoding such as `o200k_base`, a Hugging Face name, a folder or a
    /// `tokenizer.json`. With none, counts are estimated.
    pub tokenizer: Option<String>,
    /// Input and reply together, in tokens. With none, nothing is trimmed.
    pub context_window: Option<usize>,
    /// Kept free for the reply when a request sets no limit. The default is an eighth of the
    /// window, 4,096 at most.
    pub reply_reserve: Option<usize>,
    /// The estimate for one image, audio clip or file. The default is 1,000.
    pub media_tokens: Option<usize>,
    /// Replaces the client's credential.
    pub api_key: Option<Secret>,
    /// Let a client's credential follow a request here that was addressed to another provider.
    pub forward_credentials: bool,
    /// The personal data that is masked in all that is sent here.
    pub mask: OneOrMany<Mask>,
    /// The certificates that its TLS certificate must chain to, as Envoy sees the path. The default
    /// is the system's.
    pub ca_file: Option<PathBuf>,
}

/// What to mask.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mask {
    /// All four kinds.
    All,
    /// Email addresses.
    Email,
    /// International, North American and Chinese phone numbers.
    Phone,
    /// Payment card numbers.
    Card,
    /// Chinese resident identity numbers and US Social Security numbers.
    Id,
}

impl Mask {
    pub(crate) fn kinds(self) -> &'static [Personal] {
        match self {
            Self::All => &[
                Personal::Email,
                Personal::Phone,
                Personal::Card,
                Personal::Id,
            ],
            Self::Email => &[Personal::Email],
            Self::Phone => &[Personal::Phone],
            Self::Card => &[Personal::Card],
            Self::Id => &[Personal::Id],
        }
    }
}
