//! Routes: their names, conditions and actions.

mod keys;

use std::collections::BTreeSet;

use signalbox_files::unknown_name;
use signalbox_protocol::policy::{
    Action, Carrier, MeaningConditions, RequestConditions, Route, Target,
};
use signalbox_tools::Registry;

use super::names::{header_name, hosts};
use crate::config::{Config, RouteConfig, WithoutKnowledge};
use crate::error::{ConfigError, resolve};

/// A config with no routes gets one that sends everything to its first upstream.
pub(super) fn lower_all(config: &Config, tools: &Registry) -> Result<Vec<Route>, ConfigError> {
    let Some(first_upstream) = config.upstreams.keys().next() else {
        return Err(ConfigError::new("upstreams", "name at least one upstream"));
    };
    let implied = [RouteConfig {
        upstream: Some(first_upstream.clone()),
        ..RouteConfig::default()
    }];
    let written = if config.routes.is_empty() {
        &implied[..]
    } else {
        &config.routes
    };

    let mut taken_names = explicit_names(written)?;
    let mut routes = Vec::new();
    for (position, route) in written.iter().enumerate() {
        let name = match &route.name {
            Some(name) => name.clone(),
            None => default_name(route, position, &mut taken_names),
        };
        let lowering = RouteLowering {
            config,
            tools,
            route,
            pointer: format!("routes/{position}"),
        };
        routes.push(Route {
            name,
            meaning: lowering.meaning_conditions()?,
            request: lowering.request_conditions()?,
            action: lowering.action()?,
        });
    }
    Ok(routes)
}

fn explicit_names(routes: &[RouteConfig]) -> Result<BTreeSet<String>, ConfigError> {
    let mut names = BTreeSet::new();
    for (position, route) in routes.iter().enumerate() {
        if let Some(name) = &route.name
            && !names.insert(name.clone())
        {
            let cause = format!("two routes are named `{name}`");
            return Err(ConfigError::new(format!("routes/{position}/name"), cause));
        }
    }
    Ok(names)
}

/// The route's first intent, upstream or capability, with its number if that name is taken.
fn default_name(route: &RouteConfig, position: usize, taken: &mut BTreeSet<String>) -> String {
    let first_intent = route.intent.0.first();
    let stem = first_intent
        .or(route.upstream.as_ref())
        .or(route.capability.as_ref())
        .map_or("route", String::as_str);
    if taken.insert(stem.to_owned()) {
        stem.to_owned()
    } else {
        format!("{stem}-{}", position + 1)
    }
}

/// One route, with what its names are resolved against.
struct RouteLowering<'c> {
    config: &'c Config,
    tools: &'c Registry,
    route: &'c RouteConfig,
    pointer: String,
}

impl RouteLowering<'_> {
    fn pointer_to(&self, key: &str) -> String {
        format!("{}/{key}", self.pointer)
    }

    fn error(&self, key: &str, cause: impl ToString) -> ConfigError {
        ConfigError::new(self.pointer_to(key), cause)
    }

    fn meaning_conditions(&self) -> Result<MeaningConditions, ConfigError> {
        let route = self.route;
        if let Some(bounds) = route.confidence {
            for bound in [bounds.min, bounds.max].into_iter().flatten() {
                if !(0.0..=1.0).contains(&bound) {
                    return Err(self.error("confidence", "confidence is from 0 to 1"));
                }
            }
        }
        Ok(MeaningConditions {
            intents: route.intent.0.clone(),
            confidence: route.confidence,
            complexities: route.complexity.0.clone(),
            priorities: route.priority.0.clone(),
            languages: route.language.0.clone(),
        })
    }

    fn request_conditions(&self) -> Result<RequestConditions, ConfigError> {
        let route = self.route;
        self.check_tenant_condition()?;
        let hosts = hosts(&self.pointer_to("host"), &route.host.0)?;
        let paths = route.path.0.iter().map(|path| path.to_ascii_lowercase());
        let mut headers = Vec::new();
        for (name, values) in &route.headers {
            let name = header_name(&self.pointer_to("headers"), name)?;
            headers.push((name, values.0.clone()));
        }
        Ok(RequestConditions {
            models: route.requested_model.0.clone(),
            tenants: route.tenant.0.clone(),
            hosts,
            paths: paths.collect(),
            headers,
            input_tokens: route.input_tokens,
        })
    }

    fn check_tenant_condition(&self) -> Result<(), ConfigError> {
        let patterns = &self.route.tenant.0;
        if !patterns.is_empty() && self.config.identity.tenant.is_none() {
            return Err(self.error("tenant", "matching on `tenant` needs `identity.tenant`"));
        }
        if let Some(tenants) = &self.config.tenants {
            for name in patterns.iter().filter(|pattern| !pattern.contains('*')) {
                resolve(&self.pointer_to("tenant"), "tenant", name, tenants.keys())?;
            }
        }
        Ok(())
    }

    fn action(&self) -> Result<Action, ConfigError> {
        let route = self.route;
        keys::check_combination(route, &self.pointer)?;
        if let Some(plan) = &route.plan {
            Ok(Action::Tool {
                name: plan.tools().next().unwrap_or_default().to_owned(),
                required: plan.inputs().into_iter().collect(),
                timeout_ms: plan.longest(self.tools).as_millis() as u64,
            })
        } else if let Some(message) = &route.refuse {
            Ok(Action::Refuse(message.clone()))
        } else if let Some(name) = &route.tool {
            self.tool_action(name)
        } else if let Some(text) = &route.reply {
            Ok(Action::Say(text.clone()))
        } else {
            Ok(Action::Forward(self.target()?))
        }
    }

    fn tool_action(&self, name: &str) -> Result<Action, ConfigError> {
        let Some(tool) = self.tools.get(name) else {
            return Err(self.error("tool", unknown_name("tool", name, self.tools.names())));
        };
        let mut required = Vec::new();
        for argument in tool.parameters()["required"]
            .as_array()
            .into_iter()
            .flatten()
        {
            required.extend(argument.as_str().map(str::to_owned));
        }
        Ok(Action::Tool {
            name: name.to_owned(),
            required,
            timeout_ms: tool.timeout().as_millis() as u64,
        })
    }

    fn target(&self) -> Result<Target, ConfigError> {
        let Self { config, route, .. } = self;
        if let Some(name) = &route.knowledge {
            let pointer = self.pointer_to("knowledge");
            resolve(&pointer, "knowledge base", name, config.knowledge.keys())?;
        }
        let mut upstream = None;
        if let Some(name) = &route.upstream {
            let pointer = self.pointer_to("upstream");
            upstream = Some(resolve(
                &pointer,
                "upstream",
                name,
                config.upstreams.keys(),
            )?);
        }
        let carrier = if keys::loop_key(route).is_some() {
            Carrier::Loop
        } else if route.capability.is_some() {
            Carrier::Agent {
                wait_ms: config.agents.queue.max_wait_ms,
            }
        } else {
            Carrier::Envoy
        };
        Ok(Target {
            upstream,
            model: route.model.clone(),
            prompt: route.prompt.clone(),
            knowledge: route.knowledge.clone(),
            knowledge_optional: route.without_knowledge == Some(WithoutKnowledge::Continue),
            overflow: route.overflow.unwrap_or_default(),
            carrier,
        })
    }
}
