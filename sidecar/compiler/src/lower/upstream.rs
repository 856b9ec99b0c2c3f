use signalbox_core::tokens::DEFAULT_MEDIA_TOKENS;
use signalbox_protocol::TOKEN_VARIABLE;
use signalbox_protocol::policy::{Address, Upstream, Window};
use url::Url;

use super::{Fault, fault};
use crate::config::UpstreamConfig;

/// The origin of an upstream whose `url` is `builtin`. Envoy routes it to the sidecar.
pub const BUILTIN_ORIGIN: &str = "signalbox://sidecar";
/// Where the sidecar serves the built-in responder.
pub const BUILTIN_PATH: &str = "/v1/responder";
const MAX_DEFAULT_RESERVE: usize = 4_096;

pub(super) fn lower(
    name: &str,
    written: &UpstreamConfig,
    tokenizers: &mut Vec<String>,
) -> Result<Upstream, Fault> {
    let at = |key: &str| format!("upstreams/{name}/{key}");
    if name.is_empty()
        || name == "signalbox"
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        return fault(
            at(""),
            "an upstream's name has only letters, digits, `-`, `_` and `.`, and is not `signalbox`",
        );
    }
    let url = written
        .url
        .as_deref()
        .map(expand)
        .transpose()
        .or_else(|cause| fault(at("url"), cause))?;
    let mut key_variable = written.api_key.as_ref().map(|secret| secret.env.clone());
    let address = match url.as_deref() {
        None if key_variable.is_some() => {
            return fault(
                at("api_key"),
                "`api_key` needs `url`, so that the key reaches no other host",
            );
        }
        _ if key_variable.as_deref() == Some(TOKEN_VARIABLE) => {
            return fault(at("api_key"), "the sidecar's token is not a key");
        }
        None => None,
        Some("builtin") => {
            key_variable = Some(TOKEN_VARIABLE.to_owned());
            Some(Address {
                origin: BUILTIN_ORIGIN.to_owned(),
                base_path: Some(BUILTIN_PATH.to_owned()),
            })
        }
        Some(url) => Some(address(url).or_else(|cause| fault(at("url"), cause))?),
    };
    let window = written.context_window.map(|size| Window {
        size,
        reply_reserve: written
            .reply_reserve
            .unwrap_or((size / 8).min(MAX_DEFAULT_RESERVE)),
        media_tokens: written.media_tokens.unwrap_or(DEFAULT_MEDIA_TOKENS),
    });
    if window.is_some_and(|window| {
        window.reply_reserve >= window.size || u32::try_from(window.size).is_err()
    }) {
        return fault(
            at("context_window"),
            "`context_window` must be larger than `reply_reserve`, and fit 32 bits",
        );
    }
    let tokenizer = written.tokenizer.as_ref().map(|name| {
        tokenizers
            .iter()
            .position(|known| known == name)
            .unwrap_or_else(|| {
                tokenizers.push(name.clone());
                tokenizers.len() - 1
            })
    });
    Ok(Upstream {
        name: name.to_owned(),
        address,
        model: written.model.clone(),
        key_variable,
        forward_credentials: written.forward_credentials,
        mask: written
            .mask
            .0
            .iter()
            .flat_map(|mask| mask.kinds())
            .copied()
            .collect(),
        tokenizer,
        window,
    })
}

/// Fills in `${NAME}` and `${NAME:-default}`.
fn expand(text: &str) -> Result<String, String> {
    let Some((before, (reference, after))) = text
        .split_once("${")
        .and_then(|(a, rest)| Some((a, rest.split_once('}')?)))
    else {
        return Ok(text.to_owned());
    };
    let (name, default) = reference
        .split_once(":-")
        .map_or((reference, None), |(name, default)| (name, Some(default)));
    let value = std::env::var(name)
        .ok()
        .filter(|value| !value.is_empty())
        .or(default.map(str::to_owned));
    Ok([
        before,
        &value.ok_or_else(|| format!("the environment variable {name} is not set"))?,
        &expand(after)?,
    ]
    .concat())
}

/// The errors do not quote the URL, since a mistaken one may hold a key.
fn address(text: &str) -> Result<Address, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or("`url` must be `builtin`, or a URL that starts with http:// or https://")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(
            "`url` takes no credentials or query; name a key with `api_key: {env: NAME}`"
                .to_owned(),
        );
    }
    let path = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions");
    // OpenAI's clients take a base URL with the version, and Anthropic's one without.
    let is_version = |segment: &str| {
        segment
            .strip_prefix('v')
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let is_whole = path.split('/').any(is_version) || url.path().contains("/chat/completions");
    let base_path = (!url.path().trim_end_matches('/').is_empty()).then(|| {
        if is_whole {
            path.to_owned()
        } else {
            format!("{path}/v1")
        }
    });
    Ok(Address {
        origin: url.origin().ascii_serialization(),
        base_path,
    })
}
