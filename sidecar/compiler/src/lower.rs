//! Checks a config's references and lowers it to the filter's [`Policy`].

mod route;
mod upstream;

use std::collections::BTreeSet;

use signalbox_files::{FileError, YamlFile, unknown_name};
use signalbox_protocol::headers;
use signalbox_protocol::plugin::FailurePolicy;
use signalbox_protocol::policy::{Deny, IdentitySource, Limits, Policy, Scope};
use signalbox_tools::Registry;

pub use self::upstream::{BUILTIN_ORIGIN, BUILTIN_PATH};
use crate::config::{Config, NameSource};

/// Where Envoy's JWT filter leaves the verified claims in its metadata. Istio uses the same key.
pub const JWT_PAYLOAD_KEY: &str = "payload";
/// A wasm VM has 1 GiB, and holds a body several times over while it patches it.
const MAX_BODY_BYTES: usize = 64 << 20;
/// The scanner recurses, on a stack of 1 MiB.
const MAX_JSON_DEPTH: usize = 512;

/// What is wrong, and where in the file.
#[derive(Debug)]
pub(crate) struct Fault {
    pub pointer: String,
    pub cause: String,
}

impl Fault {
    pub fn in_file(self, file: &YamlFile) -> FileError {
        file.error_at(&self.pointer, self.cause)
    }
}

pub(crate) fn fault<T>(pointer: impl Into<String>, cause: impl ToString) -> Result<T, Fault> {
    Err(Fault {
        pointer: pointer.into(),
        cause: cause.to_string(),
    })
}

/// The position of `name` among `known`.
pub(crate) fn resolve<'n>(
    pointer: &str,
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'n str>,
) -> Result<usize, Fault> {
    let known: Vec<&str> = known.into_iter().collect();
    known
        .iter()
        .position(|known| *known == name)
        .map_or_else(|| fault(pointer, unknown_name(kind, name, known)), Ok)
}

/// The policy, apart from what needs the classifier. Tokenizers are numbered in the order of the
/// names returned.
pub(crate) fn policy(config: &Config, tools: &Registry) -> Result<(Policy, Vec<String>), Fault> {
    let mut tokenizers = Vec::new();
    let upstreams = config
        .upstreams
        .iter()
        .map(|(name, settings)| upstream::lower(name, settings, &mut tokenizers));
    let policy = Policy {
        mode: config.mode,
        scope: scope(&config.scope)?,
        limits: limits(&config.limits)?,
        refinement_ms: 0,
        tenant_source: source("identity/tenant", config.identity.tenant.as_ref())?,
        user_source: source("identity/user", config.identity.user.as_ref())?,
        tenants: config.tenants.clone(),
        deny: deny(config)?,
        upstreams: upstreams.collect::<Result<_, _>>()?,
        routes: route::lower_all(config, tools)?,
    };
    check_tenants(config, tools)?;
    let is_guarded = policy.tenants.is_some()
        || !policy.deny.is_empty()
        || policy.upstreams.iter().any(|it| !it.mask.is_empty());
    if is_guarded && config.on_failure == FailurePolicy::Open {
        return fault(
            "on_failure",
            "failing open would bypass this config's tenants, deny patterns or masks",
        );
    }
    if is_guarded && config.limits.pass_unparsable {
        return fault(
            "limits/pass_unparsable",
            "an unparsed body would bypass this config's tenants, deny patterns or masks",
        );
    }
    Ok((policy, tokenizers))
}

fn scope(written: &Scope) -> Result<Scope, Fault> {
    let endings = |key: &str, paths: &[String]| {
        let ending = |path: &String| match path.trim_end_matches('/') {
            path if path.starts_with('/') && !path.contains(['?', '*']) => {
                Ok(path.to_ascii_lowercase())
            }
            _ => fault(
                format!("scope/{key}"),
                format!("`{path}` is not a path ending such as /chat/completions"),
            ),
        };
        paths.iter().map(ending).collect::<Result<Vec<_>, _>>()
    };
    Ok(Scope {
        hosts: hosts("scope/hosts", &written.hosts)?,
        chat: endings("chat", &written.chat)?,
        responses: endings("responses", &written.responses)?,
        messages: endings("messages", &written.messages)?,
    })
}

fn hosts(pointer: &str, written: &[String]) -> Result<Vec<String>, Fault> {
    match written
        .iter()
        .find(|host| host.contains([':', '/']) && !host.ends_with(']'))
    {
        Some(host) => fault(
            pointer,
            format!("`{host}` would never match: write the host alone, with no scheme or port"),
        ),
        None => Ok(written
            .iter()
            .map(|host| host.to_ascii_lowercase())
            .collect()),
    }
}

fn limits(limits: &Limits) -> Result<Limits, Fault> {
    for (key, value, most) in [
        ("max_body_bytes", limits.max_body_bytes, MAX_BODY_BYTES),
        ("max_json_depth", limits.max_json_depth, MAX_JSON_DEPTH),
        (
            "callout_timeout_ms",
            limits.callout_timeout_ms as usize,
            60_000,
        ),
    ] {
        if !(1..=most).contains(&value) {
            return fault(
                format!("limits/{key}"),
                format!("`{key}` must be from 1 to {most}"),
            );
        }
    }
    Ok(limits.clone())
}

fn source(pointer: &str, written: Option<&NameSource>) -> Result<Option<IdentitySource>, Fault> {
    let Some(NameSource {
        claim,
        header,
        peer,
    }) = written
    else {
        return Ok(None);
    };
    let property = |path: &[&str], rest: &[String]| {
        Ok(Some(IdentitySource::Property(
            path.iter()
                .map(|step| (*step).to_owned())
                .chain(rest.to_vec())
                .collect(),
        )))
    };
    match (claim.0.as_slice(), header, peer) {
        ([_, ..], None, false) => property(
            &[
                "metadata",
                "filter_metadata",
                "envoy.filters.http.jwt_authn",
                JWT_PAYLOAD_KEY,
            ],
            &claim.0,
        ),
        ([], None, true) => property(&["connection", "uri_san_peer_certificate"], &[]),
        ([], Some(name), false) => Ok(Some(IdentitySource::Header(header_name(pointer, name)?))),
        _ => fault(pointer, "set exactly one of `claim`, `header` and `peer`"),
    }
}

fn header_name(pointer: &str, name: &str) -> Result<String, Fault> {
    match name.to_ascii_lowercase() {
        name if name.starts_with(headers::PREFIX) => fault(
            pointer,
            format!("`{name}` is removed from every request; use another name"),
        ),
        name => Ok(name),
    }
}

fn deny(config: &Config) -> Result<Vec<Deny>, Fault> {
    let lower =
        |(position, written): (usize, &signalbox_files::NameOr<crate::config::DenyConfig>)| {
            let (written, pointer) = (&written.0, format!("guards/deny/{position}"));
            if regex::Regex::new(&written.pattern)
                .or_else(|error| fault(&pointer, error))?
                .is_match("")
            {
                return fault(
                    pointer,
                    "this pattern matches empty text, and so would deny every request",
                );
            }
            let message = written
                .message
                .as_deref()
                .unwrap_or("The request holds text that is not allowed.")
                .to_owned();
            Ok(Deny {
                pattern: written.pattern.clone(),
                message,
                user_only: written.user_only,
            })
        };
    config.guards.deny.iter().enumerate().map(lower).collect()
}

fn check_tenants(config: &Config, tools: &Registry) -> Result<(), Fault> {
    if config.tenants.is_some() && config.identity.tenant.is_none() {
        return fault(
            "tenants",
            "`tenants` needs `identity.tenant`, which says where a request's tenant comes from",
        );
    }
    let upstreams: Vec<&str> = config.upstreams.keys().map(String::as_str).collect();
    let knowledge: Vec<&str> = config.knowledge.keys().map(String::as_str).collect();
    let tools: Vec<&str> = tools.names().collect();
    for (name, tenant) in config.tenants.iter().flatten() {
        let check = |key: &str, kind: &str, granted: &BTreeSet<String>, known: &[&str]| {
            let mut named = granted.iter().filter(|grant| *grant != "*");
            named.try_for_each(|grant| {
                resolve(
                    &format!("tenants/{name}/{key}"),
                    kind,
                    grant,
                    known.iter().copied(),
                )
                .map(drop)
            })
        };
        check("upstreams", "upstream", &tenant.upstreams, &upstreams)?;
        check("knowledge", "knowledge base", &tenant.knowledge, &knowledge)?;
        check("tools", "tool", &tenant.tools, &tools)?;
    }
    Ok(())
}
