//! Turns the results of tools into an answer, with no model. A result is only ever a value, never
//! part of a template.

use std::collections::BTreeMap;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::{Map, Value, json};
use signalbox_tools::Outcome;

use crate::{Flaw, Report};

/// Bounds the work of one rendering, whatever the tool returned.
const FUEL: u64 = 1_000_000;
/// A route without `reply` answers with the tool's data.
const DEFAULT_REPLY: &str = "{{ data if data is string else data | tojson }}";

/// A template cannot be read or rendered.
#[derive(Debug, thiserror::Error)]
#[error("{}{}", .0.kind(), .0.detail().map(|detail| format!(": {detail}")).unwrap_or_default())]
pub struct ReplyError(#[from] minijinja::Error);

/// The keys of a route that word its answer.
#[derive(Debug, Clone, Copy)]
pub struct Templates<'c> {
    /// The answer.
    pub reply: Option<&'c str>,
    /// The answer after a failure.
    pub failure_reply: Option<&'c str>,
    /// What replaces `reply`, by channel.
    pub channels: &'c BTreeMap<String, String>,
    /// Expressions, whose values go to the client beside the text.
    pub reply_data: &'c BTreeMap<String, String>,
}

/// An answer.
#[derive(Debug, PartialEq)]
pub struct Worded {
    /// What is said.
    pub text: String,
    /// The values of the route's `reply_data`, if it has any.
    pub data: Option<Map<String, Value>>,
}

/// The reply templates of a config's routes.
pub struct Replies {
    environment: Environment<'static>,
    /// The names in each route's `reply_data`.
    fields: BTreeMap<usize, Vec<String>>,
}

impl Default for Replies {
    fn default() -> Self {
        let mut environment = Environment::new();
        // "Order 1 is ." would be a wrong answer, so printing a missing field is an error.
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_fuel(Some(FUEL));
        let is_markup = |name: &str| name.ends_with("/channels/web");
        environment.set_auto_escape_callback(move |name| {
            if is_markup(name) {
                AutoEscape::Html
            } else {
                AutoEscape::None
            }
        });
        Self {
            environment,
            fields: BTreeMap::new(),
        }
    }
}

impl Replies {
    /// Compiles the templates of the route at position `route`.
    pub fn add(&mut self, route: usize, templates: Templates<'_>) -> Result<(), Flaw> {
        let usual = [
            ("reply", templates.reply.or(Some(DEFAULT_REPLY))),
            ("failure_reply", templates.failure_reply),
        ];
        let usual = usual
            .into_iter()
            .filter_map(|(key, source)| Some((key.to_owned(), source?.to_owned())));
        let channels = templates
            .channels
            .iter()
            .map(|(name, it)| (format!("channels/{}", name.to_lowercase()), it.clone()));
        let data = templates.reply_data.iter().map(|(name, it)| {
            (
                format!("reply_data/{name}"),
                format!("{{{{ ({it}) | tojson }}}}"),
            )
        });
        for (key, source) in usual.chain(channels).chain(data) {
            let added = self
                .environment
                .add_template_owned(format!("{route}/{key}"), source);
            added.map_err(|error| Flaw::new(&key, ReplyError(error)))?;
        }
        self.fields
            .insert(route, templates.reply_data.keys().cloned().collect());
        Ok(())
    }

    /// The answer for one tool's `outcome`, or `None` for a failure that the route has no words
    /// for.
    pub fn for_outcome(
        &self,
        route: usize,
        channel: Option<&str>,
        captures: &BTreeMap<String, String>,
        outcome: &Outcome,
    ) -> Result<Option<Worded>, ReplyError> {
        self.render(
            route,
            channel,
            captures,
            json!({"status": outcome.status, "data": outcome.data}),
        )
    }

    /// The same for a plan. `data` holds the result of each step that succeeded, by its id.
    pub fn for_report(
        &self,
        route: usize,
        channel: Option<&str>,
        captures: &BTreeMap<String, String>,
        report: &Report,
    ) -> Result<Option<Worded>, ReplyError> {
        let succeeded = report
            .steps
            .iter()
            .filter(|(_, step)| step["status"] == "ok");
        let data: Map<_, _> = succeeded
            .map(|(id, step)| (id.clone(), step["data"].clone()))
            .collect();
        self.render(
            route,
            channel,
            captures,
            json!({"status": report.status, "data": data, "steps": report.steps}),
        )
    }

    fn render(
        &self,
        route: usize,
        channel: Option<&str>,
        captures: &BTreeMap<String, String>,
        mut context: Value,
    ) -> Result<Option<Worded>, ReplyError> {
        for (name, text) in captures {
            context
                .as_object_mut()
                .map(|context| context.entry(name).or_insert_with(|| text.as_str().into()));
        }
        let is_ok = context["status"] == "ok";
        let context = minijinja::Value::from(Serde(context));
        let template = |key: &str| self.environment.get_template(&format!("{route}/{key}"));
        let variant = channel
            .filter(|_| is_ok)
            .and_then(|name| template(&format!("channels/{}", name.to_lowercase())).ok());
        let Some(words) =
            variant.or_else(|| template(if is_ok { "reply" } else { "failure_reply" }).ok())
        else {
            return Ok(None);
        };
        let mut data = Map::new();
        for name in self
            .fields
            .get(&route)
            .into_iter()
            .flatten()
            .filter(|_| is_ok)
        {
            let json = template(&format!("reply_data/{name}"))?.render(context.clone())?;
            data.insert(
                name.clone(),
                serde_json::from_str(&json).unwrap_or_default(),
            );
        }
        Ok(Some(Worded {
            text: words.render(context)?,
            data: Some(data).filter(|data| !data.is_empty()),
        }))
    }
}
