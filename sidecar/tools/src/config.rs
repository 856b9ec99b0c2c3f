//! The config's `tools:` section.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::Secret;
use signalbox_inference::EmbedderConfig;

const DEFAULT_IDEMPOTENCY_TTL_S: NonZeroU64 = NonZeroU64::new(24 * 3600).unwrap();

/// Tools that the sidecar can run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ToolsConfig {
    /// Descriptor files, or folders of them: one YAML file a tool.
    pub sources: Vec<PathBuf>,
    /// Credentials that descriptors name.
    pub credentials: BTreeMap<String, Credential>,
    /// Each tenant's calls, over all tools.
    pub tenant_quota: Option<Quota>,
    /// Replaces `tenant_quota` for the tenants named.
    pub tenant_quotas: BTreeMap<String, Quota>,
    /// How tools are chosen for a request.
    pub selection: SelectionConfig,
    /// The model behind selection and semantic caches. It is loaded only if one of them needs it.
    pub embedder: EmbedderConfig,
    /// Where each call is recorded.
    pub audit: AuditConfig,
    /// How long an idempotency key is remembered, in seconds.
    pub idempotency_ttl_s: NonZeroU64,
    /// Compares descriptors with their live schemas this often, in seconds, and sets
    /// `signalbox_tool_drift`.
    pub drift_interval_s: Option<NonZeroU64>,
}

impl Default for ToolsConfig {
    fn default() -> Self {
        Self {
            sources: Vec::new(),
            credentials: BTreeMap::new(),
            tenant_quota: None,
            tenant_quotas: BTreeMap::new(),
            selection: SelectionConfig::default(),
            embedder: EmbedderConfig::default(),
            audit: AuditConfig::default(),
            idempotency_ttl_s: DEFAULT_IDEMPOTENCY_TTL_S,
            drift_interval_s: None,
        }
    }
}

impl ToolsConfig {
    pub(crate) fn quota_of(&self, tenant: Option<&str>) -> Option<&Quota> {
        tenant
            .and_then(|tenant| self.tenant_quotas.get(tenant))
            .or(self.tenant_quota.as_ref())
    }
}

/// One secret for everybody, or one for each tenant. Never both, so nothing can fall back from one
/// to the other.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Credential {
    /// The environment variable that holds everybody's secret.
    Env(String),
    /// Each tenant's own secret. A tenant that has none cannot call the tool.
    Tenants(BTreeMap<String, Secret>),
}

impl Credential {
    pub(crate) fn reveal(&self, tenant: Option<&str>) -> Option<String> {
        let revealed = match self {
            Self::Env(env) => Secret { env: env.clone() }.reveal(),
            Self::Tenants(secrets) => secrets.get(tenant?)?.reveal(),
        };
        revealed
            .inspect_err(|error| tracing::warn!(%error, "a tool's credential is missing"))
            .ok()
    }
}

/// At most `calls` in any `window_s` seconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    /// How many calls a window admits.
    pub calls: u64,
    /// The window's length, in seconds.
    pub window_s: NonZeroU64,
}

/// How tools are chosen for a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SelectionConfig {
    /// Up to this many usable tools are all offered.
    pub above: usize,
    /// Of more than that, this many are kept: the most relevant.
    pub keep: usize,
}

impl Default for SelectionConfig {
    fn default() -> Self {
        Self {
            above: 30,
            keep: 12,
        }
    }
}

/// The audit log: one JSON line a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AuditConfig {
    /// The file to append to. Without one, records go to standard error.
    pub path: Option<PathBuf>,
    /// The key under which arguments are fingerprinted. Without one, each process makes its own.
    pub key: Option<Secret>,
    /// At this size, in MiB, the file is renamed to end in `.1` and a new one is begun.
    pub max_mb: u64,
}

impl Default for AuditConfig {
    fn default() -> Self {
        Self {
            path: None,
            key: None,
            max_mb: 256,
        }
    }
}
