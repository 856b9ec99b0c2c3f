//! Works out what a chat template adds, by rendering conversations of marked messages with it.
//!
//! Rendering in the filter would cost a template engine and a pass over the whole chat for each
//! trial cut. Instead the template is reduced to a frame for each role, and the result is checked
//! against the real thing.

mod jinja;

use serde_json::{Value, json};
use signalbox_core::tokens::Counter;
use signalbox_files::read_text;
use signalbox_inference::ModelSource;
use signalbox_protocol::policy::Api;
use signalbox_protocol::tokens::{Frame, Template, Vocabulary};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;

use self::jinja::{Renderer, Turns, messages};
use super::files::{Result, read_json};

const MARK: &str = "MarkedContent";
/// Contents whose ends could merge with the template's own text.
const TRIAL_CONTENTS: [&str; 6] = [
    "Hello there.",
    "\n\n indented\n",
    "你好，世界。",
    "12345 ",
    "```\ncode\n```",
    "😀",
];
const TRIAL_TURNS: usize = 8;
/// Enough for the plain chats that are made here.
const MAX_JSON_DEPTH: usize = 8;

/// The model's template, or `None` when it has none that renders a plain chat.
pub(super) fn derive(
    source: &ModelSource,
    tokenizer: &Value,
    tokenizer_text: &str,
) -> Result<Option<Template>> {
    let settings = match source.optional_file("tokenizer_config.json")? {
        Some(file) => read_json(&file)?,
        None => Value::Null,
    };
    let text = template_text(source, &settings)?;
    let counter = Counter::new(Vocabulary {
        template: Template::unknown(),
        never_expands: false,
        tokenizer: tokenizer_text,
    })?;
    let Some(renderer) = text.and_then(|text| Renderer::new(&text, settings)) else {
        return Ok(None);
    };
    let added_tokens = tokenizer["added_tokens"].as_array().into_iter().flatten();
    let special_tokens = added_tokens
        .filter_map(|token| token["content"].as_str())
        .collect();
    let mut analyzer = Analyzer {
        renderer,
        special_tokens,
        counter,
    };
    Ok(analyzer.template())
}

/// The Jinja source, which is in the settings, in a list there, or in a file of its own.
fn template_text(source: &ModelSource, settings: &Value) -> Result<Option<String>> {
    match &settings["chat_template"] {
        Value::String(text) => Ok(Some(text.clone())),
        Value::Array(templates) => {
            let default = templates.iter().find(|entry| entry["name"] == "default");
            let text = default.and_then(|entry| entry["template"].as_str());
            Ok(text.map(str::to_owned))
        }
        _ => match source.optional_file("chat_template.jinja")? {
            Some(file) => Ok(Some(read_text(&file)?)),
            None => Ok(None),
        },
    }
}

/// The template's text between two contents: plain text, then whatever special tokens enclose, then
/// plain text.
struct Gap {
    after_previous: String,
    fixed: String,
    before_next: String,
}

impl Gap {
    fn split(text: &str, special_tokens: &[&str]) -> Self {
        let starts = special_tokens.iter().filter_map(|token| text.find(token));
        let ends = special_tokens
            .iter()
            .filter_map(|token| Some(text.rfind(token)? + token.len()));
        let start = starts.min().unwrap_or(0);
        let end = ends.max().unwrap_or(0);
        Self {
            after_previous: text[..start].into(),
            fixed: text[start..end].into(),
            before_next: text[end..].into(),
        }
    }
}

/// The tokens of one conversation, counted in two ways.
struct Counts {
    /// In the text that the real template renders.
    rendered: usize,
    /// As the filter adds them up from frames.
    summed: usize,
}

struct Analyzer<'t> {
    renderer: Renderer,
    special_tokens: Vec<&'t str>,
    counter: Counter,
}

impl Analyzer<'_> {
    fn template(&mut self) -> Option<Template> {
        let mut template = self.frames()?;

        // Whatever the frames do not explain is added once.
        self.counter.set_template(template.clone());
        template.opening_with_system = self.unexplained(&[("system", MARK), ("user", MARK)]);
        template.opening_without_system = self.unexplained(&[("user", MARK)]);
        template.tools_preamble = self.tools_preamble();

        self.counter.set_template(template.clone());
        template.exact = self.sums_exactly();
        Some(template)
    }

    /// A template with each role's frame, and nothing that is added only once.
    fn frames(&self) -> Option<Template> {
        let chat = self.gaps(&["user", "assistant", "user"])?;
        let user = self.frame(&chat[2], &chat[3]);
        let later_system = self
            .gaps(&["system", "system", "user"])
            .map(|gaps| self.frame(&gaps[1], &gaps[2]));
        let first_system = self.gaps(&["system", "user"]).map(|gaps| Frame {
            tokens: 0,
            ..self.frame(&gaps[0], &gaps[1])
        });
        let assistant = self.frame(&chat[1], &chat[2]);
        let padded = self
            .renderer
            .render(&[("user", &format!("\t{MARK}\t"))], None)?;
        Some(Template {
            one_system_message: later_system.is_none(),
            system: later_system
                .or(first_system)
                .unwrap_or_else(|| user.clone()),
            assistant,
            user,
            trims: !padded.contains('\t'),
            exact: true,
            ..Template::default()
        })
    }

    /// The gaps around messages of these roles, if the template accepts them and shows each once.
    fn gaps(&self, roles: &[&str]) -> Option<Vec<Gap>> {
        let turns: Vec<_> = roles.iter().map(|role| (*role, MARK)).collect();
        let rendered = self.renderer.render(&turns, None)?;
        let gaps: Vec<_> = rendered
            .split(MARK)
            .map(|text| Gap::split(text, &self.special_tokens))
            .collect();
        (gaps.len() == roles.len() + 1).then_some(gaps)
    }

    /// The frame of the message between two gaps.
    fn frame(&self, before: &Gap, after: &Gap) -> Frame {
        Frame {
            tokens: self.counter.text(&before.fixed) as u32,
            before: before.before_next.clone(),
            after: after.after_previous.clone(),
        }
    }

    /// How many tokens the sum for `turns` falls short by.
    fn unexplained(&self, turns: &Turns<'_>) -> u32 {
        self.counts(turns).map_or(0, |counts| {
            counts.rendered.saturating_sub(counts.summed) as u32
        })
    }

    /// The tokens that offering one empty tool adds.
    fn tools_preamble(&self) -> u32 {
        let tools = json!([{
            "type": "function",
            "function": {
                "name": "f",
                "description": "",
                "parameters": {"type": "object", "properties": {}},
            },
        }]);
        let with_tool = self.rendered_tokens(&[("user", MARK)], Some(tools));
        let without = self.rendered_tokens(&[("user", MARK)], None);
        with_tool.unwrap_or(0).saturating_sub(without.unwrap_or(0)) as u32
    }

    /// Whether the sum is right for every trial conversation that the template accepts.
    fn sums_exactly(&self) -> bool {
        for shift in 0..TRIAL_CONTENTS.len() {
            let roles = std::iter::once("system").chain(["user", "assistant"].into_iter().cycle());
            let contents = TRIAL_CONTENTS.into_iter().cycle().skip(shift);
            let turns: Vec<_> = roles.zip(contents).take(TRIAL_TURNS).collect();
            let without_system = &turns[1..];
            let first_question = &turns[..2];
            for trial in [without_system, first_question, &turns] {
                if let Some(counts) = self.counts(trial)
                    && counts.rendered != counts.summed
                {
                    return false;
                }
            }
        }
        true
    }

    fn counts(&self, turns: &Turns<'_>) -> Option<Counts> {
        let body = json!({"messages": messages(turns)}).to_string();
        let document = Document::parse(body.as_bytes(), MAX_JSON_DEPTH).ok()?;
        let conversation = Conversation::read(&document, Api::Chat).ok()?;
        let summed = self.counter.conversation(&conversation, None).tokens;
        let rendered = self.rendered_tokens(turns, None)?;
        Some(Counts { rendered, summed })
    }

    fn rendered_tokens(&self, turns: &Turns<'_>, tools: Option<Value>) -> Option<usize> {
        let text = self.renderer.render(turns, tools)?;
        Some(self.counter.text(&text))
    }
}
