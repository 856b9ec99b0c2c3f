//! Turns the results of tools into an answer, with no model. A result is only ever a value, never
//! part of a template.

use std::collections::BTreeMap;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Template, UndefinedBehavior};
use serde_json::{Map, Value, json};
use signalbox_tools::Outcome;

use crate::error::Flaw;
use crate::plan::Report;

/// Bounds the work of one rendering, whatever the tool returned.
const FUEL: u64 = 1_000_000;
/// A route without `reply` answers with the tool's data.
const DEFAULT_REPLY: &str = "{{ data if data is string else data | tojson }}";

/// A template cannot be read or rendered.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
pub struct ReplyError(#[from] minijinja::Error);

fn describe(error: &minijinja::Error) -> String {
    match error.detail() {
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    }
}

/// The keys of a route from which its answer is rendered.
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
    data_fields: BTreeMap<usize, Vec<String>>,
}

impl Default for Replies {
    fn default() -> Self {
        let mut environment = Environment::new();
        // "Order 1 is ." would be a wrong answer, so printing a missing field is an error.
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_fuel(Some(FUEL));
        environment.set_auto_escape_callback(|name| {
            if name.ends_with("/channels/web") {
                AutoEscape::Html
            } else {
                AutoEscape::None
            }
        });
        Self {
            environment,
            data_fields: BTreeMap::new(),
        }
    }
}

impl Replies {
    /// Compiles the templates of the route at position `route`.
    pub fn add(&mut self, route: usize, templates: Templates<'_>) -> Result<(), Flaw> {
        self.compile(route, "reply", templates.reply.unwrap_or(DEFAULT_REPLY))?;
        if let Some(source) = templates.failure_reply {
            self.compile(route, "failure_reply", source)?;
        }
        for (channel, source) in templates.channels {
            self.compile(route, &channel_key(channel), source)?;
        }
        for (field, expression) in templates.reply_data {
            let source = format!("{{{{ ({expression}) | tojson }}}}");
            self.compile(route, &data_key(field), &source)?;
        }
        let fields = templates.reply_data.keys().cloned().collect();
        self.data_fields.insert(route, fields);
        Ok(())
    }

    /// The answer for one tool's `outcome`, or `None` for a failure that the route has no template
    /// for.
    pub fn for_outcome(
        &self,
        route: usize,
        channel: Option<&str>,
        captures: &BTreeMap<String, String>,
        outcome: &Outcome,
    ) -> Result<Option<Worded>, ReplyError> {
        let context = json!({"status": outcome.status, "data": outcome.data});
        self.render(route, channel, captures, context)
    }

    /// The same for a plan. `data` holds the result of each step that succeeded, by its id.
    pub fn for_report(
        &self,
        route: usize,
        channel: Option<&str>,
        captures: &BTreeMap<String, String>,
        report: &Report,
    ) -> Result<Option<Worded>, ReplyError> {
        let mut data = Map::new();
        for (id, step) in &report.steps {
            if step["status"] == "ok" {
                data.insert(id.clone(), step["data"].clone());
            }
        }
        let context = json!({"status": report.status, "data": data, "steps": report.steps});
        self.render(route, channel, captures, context)
    }

    fn compile(&mut self, route: usize, key: &str, source: &str) -> Result<(), Flaw> {
        self.environment
            .add_template_owned(template_name(route, key), source.to_owned())
            .map_err(|error| Flaw::new(key, ReplyError(error)))
    }

    fn render(
        &self,
        route: usize,
        channel: Option<&str>,
        captures: &BTreeMap<String, String>,
        mut context: Value,
    ) -> Result<Option<Worded>, ReplyError> {
        if let Some(variables) = context.as_object_mut() {
            for (name, text) in captures {
                variables
                    .entry(name)
                    .or_insert_with(|| text.as_str().into());
            }
        }
        let is_ok = context["status"] == "ok";
        let context = minijinja::Value::from(Serde(context));
        let Some(template) = self.choose_template(route, channel, is_ok) else {
            return Ok(None);
        };
        let data = if is_ok {
            self.render_data(route, &context)?
        } else {
            Map::new()
        };
        Ok(Some(Worded {
            text: template.render(context)?,
            data: (!data.is_empty()).then_some(data),
        }))
    }

    fn choose_template(
        &self,
        route: usize,
        channel: Option<&str>,
        is_ok: bool,
    ) -> Option<Template<'_, '_>> {
        if !is_ok {
            return self.template(route, "failure_reply").ok();
        }
        if let Some(channel) = channel
            && let Ok(template) = self.template(route, &channel_key(channel))
        {
            return Some(template);
        }
        self.template(route, "reply").ok()
    }

    fn render_data(
        &self,
        route: usize,
        context: &minijinja::Value,
    ) -> Result<Map<String, Value>, ReplyError> {
        let mut data = Map::new();
        for field in self.data_fields.get(&route).into_iter().flatten() {
            let json = self
                .template(route, &data_key(field))?
                .render(context.clone())?;
            let value = serde_json::from_str(&json).unwrap_or_default();
            data.insert(field.clone(), value);
        }
        Ok(data)
    }

    fn template(&self, route: usize, key: &str) -> Result<Template<'_, '_>, minijinja::Error> {
        self.environment.get_template(&template_name(route, key))
    }
}

/// Names the template that the route at position `route` has under `key`.
fn template_name(route: usize, key: &str) -> String {
    format!("{route}/{key}")
}

fn channel_key(channel: &str) -> String {
    format!("channels/{}", channel.to_lowercase())
}

fn data_key(field: &str) -> String {
    format!("reply_data/{field}")
}
