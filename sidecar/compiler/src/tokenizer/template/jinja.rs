//! Renders a model's chat template as `transformers` does.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use regex::Regex;
use serde_json::{Value, json};

const TEMPLATE_NAME: &str = "chat";
/// Stops a template that never ends.
const FUEL: u64 = 5_000_000;
const SPECIAL_TOKEN_NAMES: [&str; 4] = ["bos_token", "eos_token", "unk_token", "pad_token"];

/// The role and content of each message.
pub type Turns<'t> = [(&'t str, &'t str)];

pub struct Renderer {
    environment: Environment<'static>,
    /// The model's `tokenizer_config.json`.
    settings: Value,
}

impl Renderer {
    /// `None` when `template` does not parse.
    pub fn new(template: &str, settings: Value) -> Option<Self> {
        let syntax = SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()
            .ok()?;
        let mut environment = Environment::new();
        environment.set_syntax(syntax);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        // `generation` blocks only mark what to train on, so they become `with` blocks.
        let generation_tag = Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})").ok()?;
        let template = generation_tag
            .replace_all(template, "${1}${2}with${3}")
            .into_owned();
        environment
            .add_template_owned(TEMPLATE_NAME, template)
            .ok()?;
        Some(Self {
            environment,
            settings,
        })
    }

    /// `None` when the template refuses the conversation.
    pub fn render(&self, turns: &Turns<'_>, tools: Option<Value>) -> Option<String> {
        let mut context =
            json!({"messages": messages(turns), "tools": tools, "add_generation_prompt": true});
        for name in SPECIAL_TOKEN_NAMES {
            let token = &self.settings[name];
            let text = token.as_str().or(token["content"].as_str());
            context[name] = text.unwrap_or_default().into();
        }
        let template = self.environment.get_template(TEMPLATE_NAME).ok()?;
        template.render(Serde(context)).ok()
    }
}

/// `turns` as the `messages` of a Chat request.
pub fn messages(turns: &Turns<'_>) -> Value {
    turns
        .iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect()
}

fn raise_exception(message: String) -> Result<(), Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

/// The day is fixed, so that replicas compile the same bundle.
fn strftime_now(format: &str) -> String {
    jiff::fmt::strtime::format(format, jiff::civil::date(2025, 12, 28)).unwrap_or_default()
}
