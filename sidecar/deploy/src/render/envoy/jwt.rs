//! Envoy's own filter that verifies a JWT, and hands its claims to Signalbox's.

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_compiler::{JWT_PAYLOAD_KEY, Project};
use signalbox_files::read_text;

const FILTER_TYPE: &str =
    "type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication";
const PROVIDER: &str = "signalbox";

/// The filter, if the config has `identity.jwt`.
pub(super) fn filter(project: &Project) -> Result<Option<Value>> {
    let Some(jwt) = &project.config.identity.jwt else {
        return Ok(None);
    };
    let keys = read_text(&project.dir.join(&jwt.jwks_file))?;
    let provider = json!({
        "issuer": jwt.issuer,
        "audiences": jwt.audiences,
        "local_jwks": {"inline_string": keys},
        "from_headers": [
            {"name": "authorization", "value_prefix": "Bearer "},
            // This is where Anthropic's clients put their key.
            {"name": "x-api-key"},
        ],
        "payload_in_metadata": JWT_PAYLOAD_KEY,
        "jwt_cache_config": {},
    });
    Ok(Some(json!({
        "name": "envoy.filters.http.jwt_authn",
        "typed_config": {
            "@type": FILTER_TYPE,
            "providers": {PROVIDER: provider},
            "rules": [{"match": {"prefix": "/"}, "requires": {"provider_name": PROVIDER}}],
        },
    })))
}
