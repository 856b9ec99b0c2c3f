//! A descriptor's `mcp:` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{DescriptorError, ensure};
use super::http::{check_headers, check_origin};
use super::template::{Located, Template};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mcp {
    /// The server's Streamable HTTP endpoint.
    pub url: Option<Template>,
    /// Headers for that endpoint.
    #[serde(default)]
    pub headers: BTreeMap<String, Template>,
    /// Or the program to start, and its arguments.
    #[serde(default)]
    pub command: Vec<String>,
    /// That program's whole environment, apart from `PATH`.
    #[serde(default)]
    pub env: BTreeMap<String, Template>,
    /// The tool's name on the server, if it differs.
    tool: Option<String>,
}

impl Mcp {
    pub fn remote_name<'a>(&'a self, own_name: &'a str) -> &'a str {
        self.tool.as_deref().unwrap_or(own_name)
    }

    /// Whether both describe one server, whichever of its tools they name.
    pub fn shares_server_with(&self, other: &Self) -> bool {
        self.url == other.url
            && self.headers == other.headers
            && self.command == other.command
            && self.env == other.env
    }

    pub(super) fn templates(&self) -> Vec<Located<'_>> {
        Located::in_map("mcp/headers", &self.headers)
            .chain(Located::in_map("mcp/env", &self.env))
            .chain(self.url.iter().map(|url| Located::new("mcp/url", url)))
            .collect()
    }

    pub(super) fn check(&self) -> Result<(), DescriptorError> {
        let has_command = !self.command.is_empty();
        ensure(
            self.url.is_some() != has_command,
            "mcp",
            "name one server: `url` or `command`",
        )?;
        let misplaced = "`headers` goes with `url`, and `env` with `command`";
        if has_command {
            ensure(self.headers.is_empty(), "mcp/headers", misplaced)?;
        } else {
            ensure(self.env.is_empty(), "mcp/env", misplaced)?;
        }
        for Located { pointer, template } in self.templates() {
            ensure(
                template.arguments().next().is_none(),
                &pointer,
                "a session outlives a call, so no argument fits here",
            )?;
        }
        if let Some(url) = &self.url {
            ensure(
                url.is_literal(),
                "mcp/url",
                "no placeholder may stand here; use `headers`",
            )?;
            check_origin(url, "mcp/url")?;
        }
        check_headers(&self.headers, "mcp/headers")
    }
}
