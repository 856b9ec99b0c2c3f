//! The `identity` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use signalbox_files::OneOrMany;

/// Where the tenant and the user come from. Signalbox authenticates nobody: it reads what Envoy has
/// verified.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IdentityConfig {
    /// The organisation, to which grants and limits apply.
    pub tenant: Option<NameSource>,
    /// The person or service within it.
    pub user: Option<NameSource>,
    /// Has `up` and `render envoy` add Envoy's JWT filter. A mesh has its own.
    pub jwt: Option<JwtConfig>,
}

/// Where a name comes from. Set one of the three.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NameSource {
    /// A string claim of the verified JWT, or the path to a nested one.
    pub claim: OneOrMany<String>,
    /// A header that a trusted proxy sets, and that clients cannot.
    pub header: Option<String>,
    /// The URI in the mTLS peer's certificate, such as a SPIFFE id.
    pub peer: bool,
}

/// How Envoy verifies JWTs.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JwtConfig {
    /// The required `iss`.
    pub issuer: String,
    /// The accepted `aud` values. Empty accepts any.
    #[serde(default)]
    pub audiences: Vec<String>,
    /// A JSON Web Key Set.
    pub jwks_file: PathBuf,
}
