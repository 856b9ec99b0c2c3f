//! What an adapter is given for one attempt, and how that fills in templates.

use std::borrow::Cow;

use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::call::Caller;
use crate::descriptor::template::{Part, Template};
use crate::failure::Failure;
use crate::json::as_text;
use crate::tool::Tool;
use crate::validate::Problem;

/// One attempt.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub tool: &'a Tool,
    /// Valid, and with the bound ones added.
    pub arguments: &'a Map<String, Value>,
    pub caller: &'a Caller,
    pub credential: Option<&'a str>,
    pub idempotency_key: Option<&'a str>,
    /// A little before the executor drops the attempt, so that an adapter which knows more can say
    /// so first.
    pub deadline: Instant,
}

impl<'a> Request<'a> {
    /// An argument, unless it is absent or null.
    pub fn argument(&self, name: &str) -> Option<&'a Value> {
        self.arguments.get(name).filter(|value| !value.is_null())
    }

    pub fn max_bytes(&self) -> usize {
        self.tool.descriptor.result.max_bytes
    }

    /// Whether the argument comes from the caller's identity, and not from the model.
    pub fn is_bound(&self, name: &str) -> bool {
        self.tool.descriptor.bind.contains_key(name)
    }

    /// The filled-in text, unless a value is absent.
    pub fn render(&self, template: &Template) -> Option<String> {
        template
            .parts()
            .iter()
            .map(|part| self.render_part(part))
            .collect()
    }

    pub fn render_part(&self, part: &'a Part) -> Option<Cow<'a, str>> {
        match part {
            Part::Text(text) => Some(text.into()),
            Part::Argument(name) => self.argument(name).map(as_text),
            Part::Tenant => self.caller.tenant.as_deref().map(Cow::from),
            Part::User => self.caller.user.as_deref().map(Cow::from),
            Part::Credential => self.credential.map(Cow::from),
        }
    }

    /// Refuses an argument that fits the schema but cannot be sent safely.
    pub fn invalid_argument(&self, name: &str, expected: &str) -> Failure {
        let sent = self.argument(name).unwrap_or(&Value::Null);
        Problem::wrong(name, sent, expected).into()
    }
}
