//! Turns a tool's result into an answer, with no model.

use std::collections::BTreeMap;

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::json;
use signalbox_tools::Outcome;

/// Bounds the work of one rendering, whatever the tool returned.
const FUEL: u64 = 1_000_000;
/// A route without `reply` answers with the tool's data.
const DEFAULT_REPLY: &str = "{{ data if data is string else data | tojson }}";

/// A template cannot be read or rendered.
#[derive(Debug, thiserror::Error)]
#[error("{}{}", .0.kind(), .0.detail().map(|detail| format!(": {detail}")).unwrap_or_default())]
pub struct ReplyError(#[from] minijinja::Error);

/// The reply templates of a config's routes.
pub struct Replies(Environment<'static>);

impl Default for Replies {
    fn default() -> Self {
        let mut environment = Environment::new();
        // "Order 1 is ." would be a wrong answer, so printing a missing field is an error.
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_fuel(Some(FUEL));
        Self(environment)
    }
}

fn template_name(route: usize, succeeded: bool) -> String {
    format!("{route}/{}", if succeeded { "reply" } else { "failure_reply" })
}

impl Replies {
    /// Compiles the templates of the route at position `route`.
    pub fn add(&mut self, route: usize, success: Option<&str>, failure: Option<&str>) -> Result<(), ReplyError> {
        for (succeeded, source) in [(true, success.or(Some(DEFAULT_REPLY))), (false, failure)] {
            source
                .map(|source| self.0.add_template_owned(template_name(route, succeeded), source.to_owned()))
                .transpose()?;
        }
        Ok(())
    }

    /// The answer for `outcome`, or `None` for a failure that the route has no words for.
    pub fn render(
        &self,
        route: usize,
        captures: &BTreeMap<String, String>,
        outcome: &Outcome,
    ) -> Result<Option<String>, ReplyError> {
        let Ok(template) = self.0.get_template(&template_name(route, outcome.is_ok())) else { return Ok(None) };
        let mut context = json!(captures);
        context["status"] = outcome.status.as_str().into();
        context["data"] = outcome.data.clone();
        Ok(Some(template.render(Serde(context))?))
    }
}
