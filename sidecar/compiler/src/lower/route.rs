use std::collections::BTreeSet;

use signalbox_protocol::policy::{
    Action, Carrier, MeaningConditions, RequestConditions, Route, Target,
};
use signalbox_tools::Registry;

use super::{Fault, fault, header_name, hosts, resolve};
use crate::config::{Config, RouteConfig, WithoutKnowledge};

pub(super) fn lower_all(config: &Config, tools: &Registry) -> Result<Vec<Route>, Fault> {
    let Some(first_upstream) = config.upstreams.keys().next() else {
        return fault("upstreams", "name at least one upstream");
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

    let mut names = BTreeSet::new();
    for (position, name) in written
        .iter()
        .enumerate()
        .filter_map(|(position, route)| Some((position, route.name.clone()?)))
    {
        if !names.insert(name.clone()) {
            return fault(
                format!("routes/{position}/name"),
                format!("two routes are named `{name}`"),
            );
        }
    }
    let lower = |(position, route): (usize, &RouteConfig)| {
        let lowering = Lowering {
            config,
            tools,
            route,
            position,
        };
        let name = route.name.clone().unwrap_or_else(|| {
            let stem = route
                .intent
                .0
                .first()
                .or(route.upstream.as_ref())
                .or(route.capability.as_ref())
                .map_or("route", String::as_str);
            if names.insert(stem.to_owned()) {
                stem.to_owned()
            } else {
                format!("{stem}-{}", position + 1)
            }
        });
        Ok(Route {
            name,
            meaning: lowering.meaning()?,
            request: lowering.request()?,
            action: lowering.action()?,
        })
    };
    written.iter().enumerate().map(lower).collect()
}

struct Lowering<'c> {
    config: &'c Config,
    tools: &'c Registry,
    route: &'c RouteConfig,
    position: usize,
}

impl Lowering<'_> {
    fn at(&self, key: &str) -> String {
        format!("routes/{}/{key}", self.position)
    }

    fn meaning(&self) -> Result<MeaningConditions, Fault> {
        let route = self.route;
        let mut ends = route
            .confidence
            .iter()
            .flat_map(|bounds| [bounds.min, bounds.max])
            .flatten();
        if ends.any(|end| !(0.0..=1.0).contains(&end)) {
            return fault(self.at("confidence"), "confidence is from 0 to 1");
        }
        Ok(MeaningConditions {
            intents: route.intent.0.clone(),
            confidence: route.confidence,
            complexities: route.complexity.0.clone(),
            priorities: route.priority.0.clone(),
            languages: route.language.0.clone(),
        })
    }

    fn request(&self) -> Result<RequestConditions, Fault> {
        let route = self.route;
        if !route.tenant.0.is_empty() && self.config.identity.tenant.is_none() {
            return fault(
                self.at("tenant"),
                "matching on `tenant` needs `identity.tenant`",
            );
        }
        if let Some(tenants) = &self.config.tenants {
            for name in route.tenant.0.iter().filter(|name| !name.contains('*')) {
                resolve(
                    &self.at("tenant"),
                    "tenant",
                    name,
                    tenants.keys().map(String::as_str),
                )?;
            }
        }
        let headers = route
            .headers
            .iter()
            .map(|(name, values)| Ok((header_name(&self.at("headers"), name)?, values.0.clone())));
        Ok(RequestConditions {
            models: route.requested_model.0.clone(),
            tenants: route.tenant.0.clone(),
            hosts: hosts(&self.at("host"), &route.host.0)?,
            paths: route
                .path
                .0
                .iter()
                .map(|path| path.to_ascii_lowercase())
                .collect(),
            headers: headers.collect::<Result<_, _>>()?,
            input_tokens: route.input_tokens,
        })
    }

    fn action(&self) -> Result<Action, Fault> {
        self.check_combination()?;
        let route = self.route;
        if let Some(plan) = &route.plan {
            return Ok(Action::Tool {
                name: plan.tools().next().unwrap_or_default().to_owned(),
                required: plan.inputs().into_iter().collect(),
                timeout_ms: plan.longest(self.tools).as_millis() as u64,
            });
        }
        match (&route.refuse, &route.tool, &route.reply) {
            (Some(message), ..) => Ok(Action::Refuse(message.clone())),
            (_, Some(name), _) => self.tool(name),
            (_, _, Some(text)) => Ok(Action::Say(text.clone())),
            _ => self.target().map(Action::Forward),
        }
    }

    /// A key that would have no effect is a mistake.
    fn check_combination(&self) -> Result<(), Fault> {
        let route = self.route;
        let given = |keys: &[(&'static str, bool)]| {
            keys.iter().find(|(_, is_set)| *is_set).map(|(key, _)| *key)
        };
        let forwards = given(&[
            ("upstream", route.upstream.is_some()),
            ("model", route.model.is_some()),
            ("prompt", route.prompt.is_some()),
            ("knowledge", route.knowledge.is_some()),
            ("overflow", route.overflow.is_some()),
            ("capability", route.capability.is_some()),
        ])
        .or(route.loop_key());
        if route.tool.is_some() && route.plan.is_some() {
            return fault(self.at("plan"), "`plan` cannot go with `tool`");
        }
        let calls = route.tool.is_some() || route.plan.is_some();
        let answers = given(&[
            ("tool", route.tool.is_some()),
            ("plan", route.plan.is_some()),
            ("reply", route.reply.is_some()),
        ]);
        let refuses = given(&[("refuse", route.refuse.is_some())]);
        if let [first, second, ..] = [forwards, answers, refuses]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()[..]
        {
            return fault(
                self.at(second),
                format!(
                    "a route forwards, answers or refuses, so `{second}` cannot go with `{first}`"
                ),
            );
        }
        for (key, is_set, needed, has_it) in [
            (
                "retrieval",
                route.retrieval.is_some(),
                "knowledge",
                route.knowledge.is_some(),
            ),
            (
                "without_knowledge",
                route.without_knowledge.is_some(),
                "knowledge",
                route.knowledge.is_some(),
            ),
            (
                "failure_reply",
                route.failure_reply.is_some(),
                "tool",
                calls,
            ),
            ("channels", !route.channels.is_empty(), "tool", calls),
            ("reply_data", !route.reply_data.is_empty(), "tool", calls),
            (
                "planning",
                route.planning,
                "tools",
                !route.tools.0.is_empty(),
            ),
        ] {
            if is_set && !has_it {
                return fault(self.at(key), format!("`{key}` needs `{needed}`"));
            }
        }
        Ok(())
    }

    fn tool(&self, name: &str) -> Result<Action, Fault> {
        let Some(tool) = self.tools.get(name) else {
            return fault(
                self.at("tool"),
                signalbox_files::unknown_name("tool", name, self.tools.names()),
            );
        };
        let required = tool.parameters()["required"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(Action::Tool {
            name: name.to_owned(),
            required: required
                .filter_map(|argument| Some(argument.as_str()?.to_owned()))
                .collect(),
            timeout_ms: tool.timeout().as_millis() as u64,
        })
    }

    fn target(&self) -> Result<Target, Fault> {
        let (config, route) = (self.config, self.route);
        if let Some(name) = &route.knowledge {
            resolve(
                &self.at("knowledge"),
                "knowledge base",
                name,
                config.knowledge.keys().map(String::as_str),
            )?;
        }
        let upstream = |name| {
            resolve(
                &self.at("upstream"),
                "upstream",
                name,
                config.upstreams.keys().map(String::as_str),
            )
        };
        Ok(Target {
            upstream: route.upstream.as_deref().map(upstream).transpose()?,
            model: route.model.clone(),
            prompt: route.prompt.clone(),
            knowledge: route.knowledge.clone(),
            knowledge_optional: route.without_knowledge == Some(WithoutKnowledge::Continue),
            overflow: route.overflow.unwrap_or_default(),
            carrier: match (route.loop_key(), &route.capability) {
                (Some(_), _) => Carrier::Loop,
                (None, Some(_)) => Carrier::Agent {
                    wait_ms: config.agents.queue.max_wait_ms,
                },
                (None, None) => Carrier::Envoy,
            },
        })
    }
}
