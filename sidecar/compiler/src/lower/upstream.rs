//! Upstreams: their addresses, keys, windows and tokenizers.

mod address;

use signalbox_core::tokens::DEFAULT_MEDIA_TOKENS;
use signalbox_protocol::TOKEN_VARIABLE;
use signalbox_protocol::policy::{Address, Upstream, Window};

use crate::config::{Config, UpstreamConfig};
use crate::error::ConfigError;

/// The origin of an upstream whose `url` is `builtin`. Envoy routes it to the sidecar.
pub const BUILTIN_ORIGIN: &str = "signalbox://sidecar";
/// Where the sidecar serves the built-in responder.
pub const BUILTIN_PATH: &str = "/v1/responder";
/// By default, the reply gets the window divided by this.
const DEFAULT_RESERVE_DIVISOR: usize = 8;
const MAX_DEFAULT_RESERVE: usize = 4_096;

/// Adds the name of each tokenizer to `tokenizers`, once.
pub(super) fn lower_all(
    config: &Config,
    tokenizers: &mut Vec<String>,
) -> Result<Vec<Upstream>, ConfigError> {
    config
        .upstreams
        .iter()
        .map(|(name, written)| lower(name, written, tokenizers))
        .collect()
}

fn lower(
    name: &str,
    written: &UpstreamConfig,
    tokenizers: &mut Vec<String>,
) -> Result<Upstream, ConfigError> {
    if !is_valid_name(name) {
        let cause =
            "an upstream's name has only letters, digits, `-`, `_` and `.`, and is not `signalbox`";
        return Err(error(name, "", cause));
    }
    let Endpoint {
        address,
        key_variable,
    } = endpoint(name, written)?;
    let window = window(name, written)?;
    let masked_kinds = written.mask.0.iter().flat_map(|mask| mask.kinds());
    Ok(Upstream {
        name: name.to_owned(),
        address,
        model: written.model.clone(),
        key_variable,
        forward_credentials: written.forward_credentials,
        mask: masked_kinds.copied().collect(),
        tokenizer: written
            .tokenizer
            .as_deref()
            .map(|name| intern(tokenizers, name)),
        window,
    })
}

fn error(upstream: &str, key: &str, cause: impl ToString) -> ConfigError {
    ConfigError::new(format!("upstreams/{upstream}/{key}"), cause)
}

fn is_valid_name(name: &str) -> bool {
    !name.is_empty()
        && name != "signalbox"
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Where an upstream is, and the environment variable that holds its key.
struct Endpoint {
    address: Option<Address>,
    key_variable: Option<String>,
}

fn endpoint(name: &str, written: &UpstreamConfig) -> Result<Endpoint, ConfigError> {
    let key_variable = written.api_key.as_ref().map(|secret| secret.env.clone());
    let Some(url) = &written.url else {
        if key_variable.is_some() {
            let cause = "`api_key` needs `url`, so that the key reaches no other host";
            return Err(error(name, "api_key", cause));
        }
        return Ok(Endpoint {
            address: None,
            key_variable: None,
        });
    };
    let url = address::expand_variables(url).map_err(|cause| error(name, "url", cause))?;
    if key_variable.as_deref() == Some(TOKEN_VARIABLE) {
        return Err(error(name, "api_key", "the sidecar's token is not a key"));
    }
    if url == "builtin" {
        let address = Address {
            origin: BUILTIN_ORIGIN.to_owned(),
            base_path: Some(BUILTIN_PATH.to_owned()),
        };
        return Ok(Endpoint {
            address: Some(address),
            key_variable: Some(TOKEN_VARIABLE.to_owned()),
        });
    }
    let address = address::parse(&url).map_err(|cause| error(name, "url", cause))?;
    Ok(Endpoint {
        address: Some(address),
        key_variable,
    })
}

fn window(name: &str, written: &UpstreamConfig) -> Result<Option<Window>, ConfigError> {
    let Some(size) = written.context_window else {
        return Ok(None);
    };
    let default_reserve = (size / DEFAULT_RESERVE_DIVISOR).min(MAX_DEFAULT_RESERVE);
    let reply_reserve = written.reply_reserve.unwrap_or(default_reserve);
    if reply_reserve >= size || u32::try_from(size).is_err() {
        let cause = "`context_window` must be larger than `reply_reserve`, and fit 32 bits";
        return Err(error(name, "context_window", cause));
    }
    let media_tokens = written.media_tokens.unwrap_or(DEFAULT_MEDIA_TOKENS);
    Ok(Some(Window {
        size,
        reply_reserve,
        media_tokens,
    }))
}

/// The position of `name` in `names`, to which it is added if it is new.
fn intern(names: &mut Vec<String>, name: &str) -> usize {
    if let Some(position) = names.iter().position(|known| known == name) {
        return position;
    }
    names.push(name.to_owned());
    names.len() - 1
}
