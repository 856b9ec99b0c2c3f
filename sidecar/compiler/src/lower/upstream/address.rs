//! Reads an upstream's `url`. The errors do not quote it, since a mistaken one may hold a key.

use signalbox_protocol::policy::Address;
use url::Url;

const CHAT_ENDPOINT: &str = "/chat/completions";

/// Fills in `${NAME}` and `${NAME:-default}`.
pub(super) fn expand_variables(text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((reference, after)) = opened.split_once('}')
    {
        expanded.push_str(before);
        expanded.push_str(&variable(reference)?);
        rest = after;
    }
    expanded.push_str(rest);
    Ok(expanded)
}

/// The value of `NAME` or `NAME:-default`. An empty variable counts as unset.
fn variable(reference: &str) -> Result<String, String> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    if let Ok(value) = std::env::var(name)
        && !value.is_empty()
    {
        return Ok(value);
    }
    default
        .map(str::to_owned)
        .ok_or_else(|| format!("the environment variable {name} is not set"))
}

pub(super) fn parse(text: &str) -> Result<Address, &'static str> {
    let url = match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => return Err("`url` must be `builtin`, or a URL that starts with http:// or https://"),
    };
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err("`url` takes no credentials or query; name a key with `api_key: {env: NAME}`");
    }
    Ok(Address {
        origin: url.origin().ascii_serialization(),
        base_path: base_path(url.path()),
    })
}

/// What goes before an API's endpoint, or `None` for a URL with no path.
fn base_path(url_path: &str) -> Option<String> {
    let path = url_path.trim_end_matches('/');
    if path.is_empty() {
        return None;
    }
    let base = path.trim_end_matches(CHAT_ENDPOINT);
    // OpenAI's clients take a base URL with the version, and Anthropic's one without.
    if base.split('/').any(is_version) || url_path.contains(CHAT_ENDPOINT) {
        Some(base.to_owned())
    } else {
        Some(format!("{base}/v1"))
    }
}

/// Whether a path segment is like `v1` or `v1beta`.
fn is_version(segment: &str) -> bool {
    segment
        .strip_prefix('v')
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}
