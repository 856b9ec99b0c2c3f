//! The filter's own configuration in Envoy: only what must be known before a bundle arrives, or is
//! true of that Envoy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::policy::{Mode, Scope};

/// One filter instance's settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PluginConfig {
    /// What this instance does.
    pub role: Role,
    /// The Envoy cluster that reaches the sidecar. A holder needs none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// What happens to chat requests while there is no bundle.
    #[serde(default)]
    pub on_failure: FailurePolicy,
    /// Whether decisions are applied, until the first bundle says so.
    #[serde(default)]
    pub mode: Mode,
    /// Which requests are chats, until the first bundle says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// The origin to which this Envoy routes each upstream's name. A key is sent only where the
    /// bundle agrees.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub routed: BTreeMap<String, String>,
    /// The upstream to which this Envoy sends a request that names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_upstream: Option<String>,
}

/// What an instance of the module does. Envoy does not reveal whether it can hold headers, so this
/// is stated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Holds the headers and reads the body. Needs `allow_on_headers_stop_iteration`.
    #[default]
    Single,
    /// Reads the body and decides. The first of a pair.
    Reader,
    /// Holds the headers until the reader has decided. The second of a pair.
    Holder,
}

/// What happens to a chat request when the filter has no bundle to judge it by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FailurePolicy {
    /// Answer 503 with `Retry-After`.
    #[default]
    Closed,
    /// Pass the request on as it is.
    Open,
}
