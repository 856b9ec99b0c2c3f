//! Which of a route's keys go together. A key that would have no effect is a mistake.

use crate::config::RouteConfig;
use crate::error::ConfigError;

/// `pointer` leads to the route.
pub(super) fn check_combination(route: &RouteConfig, pointer: &str) -> Result<(), ConfigError> {
    if route.tool.is_some() && route.plan.is_some() {
        let cause = "`plan` cannot go with `tool`";
        return Err(ConfigError::new(format!("{pointer}/plan"), cause));
    }

    let refusing_key = route.refuse.is_some().then_some("refuse");
    let mut action_keys = [forwarding_key(route), answering_key(route), refusing_key]
        .into_iter()
        .flatten();
    if let Some(first) = action_keys.next()
        && let Some(second) = action_keys.next()
    {
        let cause =
            format!("a route forwards, answers or refuses, so `{second}` cannot go with `{first}`");
        return Err(ConfigError::new(format!("{pointer}/{second}"), cause));
    }

    if let Some(MissingKey { key, needs }) = missing_key(route) {
        let cause = format!("`{key}` needs `{needs}`");
        return Err(ConfigError::new(format!("{pointer}/{key}"), cause));
    }
    Ok(())
}

/// The first of the route's keys that calls for the sidecar's loop.
pub(super) fn loop_key(route: &RouteConfig) -> Option<&'static str> {
    first_set(&[
        ("tools", !route.tools.0.is_empty()),
        ("checks", route.checks.is_some()),
        ("fallback", route.fallback.is_some()),
        ("cache", route.cache.is_some()),
        ("memory", route.memory),
        ("loop", route.limits.is_some()),
    ])
}

fn forwarding_key(route: &RouteConfig) -> Option<&'static str> {
    let key = first_set(&[
        ("upstream", route.upstream.is_some()),
        ("model", route.model.is_some()),
        ("prompt", route.prompt.is_some()),
        ("knowledge", route.knowledge.is_some()),
        ("overflow", route.overflow.is_some()),
        ("capability", route.capability.is_some()),
    ]);
    key.or_else(|| loop_key(route))
}

fn answering_key(route: &RouteConfig) -> Option<&'static str> {
    first_set(&[
        ("tool", route.tool.is_some()),
        ("plan", route.plan.is_some()),
        ("reply", route.reply.is_some()),
    ])
}

/// A key that is set without the one that it depends on.
struct MissingKey {
    key: &'static str,
    needs: &'static str,
}

fn missing_key(route: &RouteConfig) -> Option<MissingKey> {
    let knowledge_option = first_set(&[
        ("retrieval", route.retrieval.is_some()),
        ("without_knowledge", route.without_knowledge.is_some()),
    ]);
    if let Some(key) = knowledge_option
        && route.knowledge.is_none()
    {
        return Some(MissingKey {
            key,
            needs: "knowledge",
        });
    }

    let tool_option = first_set(&[
        ("failure_reply", route.failure_reply.is_some()),
        ("channels", !route.channels.is_empty()),
        ("reply_data", !route.reply_data.is_empty()),
    ]);
    if let Some(key) = tool_option
        && route.tool.is_none()
        && route.plan.is_none()
    {
        return Some(MissingKey { key, needs: "tool" });
    }

    if route.planning && route.tools.0.is_empty() {
        return Some(MissingKey {
            key: "planning",
            needs: "tools",
        });
    }
    None
}

fn first_set(keys: &[(&'static str, bool)]) -> Option<&'static str> {
    keys.iter().find(|(_, is_set)| *is_set).map(|(key, _)| *key)
}
