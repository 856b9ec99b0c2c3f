//! Works out what a chat template adds, by rendering conversations of marked messages with it.
//!
//! Rendering in the filter would cost a template engine and a pass over the whole chat for each
//! trial cut. Instead the template is reduced to a frame for each role, and the result is checked
//! against the real thing.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};
use signalbox_core::tokens::Counter;
use signalbox_files::read_text;
use signalbox_inference::ModelSource;
use signalbox_protocol::policy::Api;
use signalbox_protocol::tokens::{Frame, Template, Vocabulary};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;

use super::Result;

const MARK: &str = "MarkedContent";
/// Stops a template that never ends.
const FUEL: u64 = 5_000_000;
/// Contents whose ends could merge with the template's own text.
const TRIAL_CONTENTS: [&str; 6] = [
    "Hello there.",
    "\n\n indented\n",
    "你好，世界。",
    "12345 ",
    "```\ncode\n```",
    "😀",
];

type Turns<'t> = [(&'t str, &'t str)];

/// The model's template, or `None` when it has none that renders a plain chat.
pub(super) fn derive(
    source: &ModelSource,
    tokenizer: &Value,
    tokenizer_text: &str,
) -> Result<Option<Template>> {
    let settings = match source.optional_file("tokenizer_config.json")? {
        Some(file) => serde_json::from_str(&read_text(&file)?)
            .map_err(|error| format!("{}: {error}", file.display()))?,
        None => Value::Null,
    };
    let text = match &settings["chat_template"] {
        Value::String(text) => Some(text.clone()),
        Value::Array(named) => named
            .iter()
            .find(|it| it["name"] == "default")
            .and_then(|it| Some(it["template"].as_str()?.to_owned())),
        _ => source
            .optional_file("chat_template.jinja")?
            .map(|file| read_text(&file))
            .transpose()?,
    };
    let vocabulary = Vocabulary {
        template: Template::unknown(),
        never_expands: false,
        tokenizer: tokenizer_text,
    };
    let counter = Counter::new(vocabulary)?;
    let specials = tokenizer["added_tokens"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|token| token["content"].as_str());
    let prober = text.and_then(|text| {
        Some(Prober {
            environment: environment(&text)?,
            settings,
            specials: specials.collect(),
        })
    });
    Ok(prober.and_then(|prober| prober.template(counter)))
}

/// Jinja as `transformers` sets it up.
fn environment(text: &str) -> Option<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()
            .ok()?,
    );
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    // A fixed day, so that replicas compile the same bundle.
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, jiff::civil::date(2025, 12, 28)).unwrap_or_default()
    });
    // `generation` blocks only mark what to train on.
    let text = regex::Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
        .ok()?
        .replace_all(text, "${1}${2}with${3}")
        .into_owned();
    environment.add_template_owned("chat", text).ok()?;
    Some(environment)
}

struct Prober<'t> {
    environment: Environment<'static>,
    settings: Value,
    specials: Vec<&'t str>,
}

/// The template's text between two contents: plain text, then whatever special tokens enclose, then
/// plain text.
struct Gap {
    after_previous: String,
    fixed: String,
    before_next: String,
}

fn messages(turns: &Turns<'_>) -> Value {
    turns
        .iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect()
}

impl Prober<'_> {
    fn render(&self, turns: &Turns<'_>, tools: Option<Value>) -> Option<String> {
        let mut context =
            json!({"messages": messages(turns), "tools": tools, "add_generation_prompt": true});
        for name in ["bos_token", "eos_token", "unk_token", "pad_token"] {
            let token = &self.settings[name];
            context[name] = token
                .as_str()
                .or(token["content"].as_str())
                .unwrap_or_default()
                .into();
        }
        self.environment
            .get_template("chat")
            .ok()?
            .render(Serde(context))
            .ok()
    }

    /// The gaps around messages of these roles, if the template accepts them and shows each once.
    fn gaps(&self, roles: &[&str]) -> Option<Vec<Gap>> {
        let rendered = self.render(
            &roles.iter().map(|role| (*role, MARK)).collect::<Vec<_>>(),
            None,
        )?;
        let split = |gap: &str| {
            let start = self
                .specials
                .iter()
                .filter_map(|token| gap.find(token))
                .min()
                .unwrap_or(0);
            let end = self
                .specials
                .iter()
                .filter_map(|token| Some(gap.rfind(token)? + token.len()))
                .max()
                .unwrap_or(0);
            Gap {
                after_previous: gap[..start].into(),
                fixed: gap[start..end].into(),
                before_next: gap[end..].into(),
            }
        };
        Some(rendered.split(MARK).map(split).collect::<Vec<_>>())
            .filter(|gaps| gaps.len() == roles.len() + 1)
    }

    fn template(&self, mut counter: Counter) -> Option<Template> {
        let frame = |before: &Gap, after: &Gap| Frame {
            tokens: counter.text(&before.fixed) as u32,
            before: before.before_next.clone(),
            after: after.after_previous.clone(),
        };
        let chat = self.gaps(&["user", "assistant", "user"])?;
        let user = frame(&chat[2], &chat[3]);
        let later_system = self
            .gaps(&["system", "system", "user"])
            .map(|gaps| frame(&gaps[1], &gaps[2]));
        let first_system = self.gaps(&["system", "user"]).map(|gaps| Frame {
            tokens: 0,
            ..frame(&gaps[0], &gaps[1])
        });
        let mut template = Template {
            one_system_message: later_system.is_none(),
            system: later_system
                .or(first_system)
                .unwrap_or_else(|| user.clone()),
            assistant: frame(&chat[1], &chat[2]),
            user,
            trims: !self
                .render(&[("user", &format!("\t{MARK}\t"))], None)?
                .contains('\t'),
            exact: true,
            ..Template::default()
        };

        // Whatever the frames do not explain is added once.
        counter.set_template(template.clone());
        let unexplained = |turns: &Turns<'_>| {
            self.counts(&counter, turns)
                .map_or(0, |(real, summed)| real.saturating_sub(summed) as u32)
        };
        template.opening_with_system = unexplained(&[("system", MARK), ("user", MARK)]);
        template.opening_without_system = unexplained(&[("user", MARK)]);
        let tool = json!([{"type": "function", "function": {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}}]);
        let tokens = |tools| {
            self.render(&[("user", MARK)], tools)
                .map_or(0, |text| counter.text(&text))
        };
        template.tools_preamble = tokens(Some(tool)).saturating_sub(tokens(None)) as u32;

        counter.set_template(template.clone());
        let roles = || std::iter::once("system").chain(["user", "assistant"].into_iter().cycle());
        let trials = (0..TRIAL_CONTENTS.len()).flat_map(|shift| {
            let turns: Vec<_> = roles()
                .zip(TRIAL_CONTENTS.into_iter().cycle().skip(shift))
                .take(8)
                .collect();
            [turns[1..].to_vec(), turns[..2].to_vec(), turns]
        });
        template.exact = trials
            .filter_map(|turns| self.counts(&counter, &turns))
            .all(|(real, summed)| real == summed);
        Some(template)
    }

    /// The tokens of the rendered conversation, and the filter's sum for it.
    fn counts(&self, counter: &Counter, turns: &Turns<'_>) -> Option<(usize, usize)> {
        let body = json!({"messages": messages(turns)}).to_string();
        let document = Document::parse(body.as_bytes(), 8).ok()?;
        let summed = counter.conversation(&Conversation::read(&document, Api::Chat).ok()?, None);
        Some((counter.text(&self.render(turns, None)?), summed.tokens))
    }
}
