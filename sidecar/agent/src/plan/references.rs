//! `${step.field.0}` in a step's arguments. What a reference brings in is never read for references
//! again.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};
use signalbox_tools::Tool;

/// What references may bring into one call, in bytes of JSON.
const MAX_FILLED_BYTES: usize = 1 << 20;

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^{}]+)\}").expect("a valid pattern"));

#[derive(Clone, Copy)]
pub struct Reference<'p> {
    pub path: &'p str,
}

impl<'p> Reference<'p> {
    /// A step's id, or `input`.
    pub fn source(self) -> &'p str {
        self.path.split('.').next().unwrap_or_default()
    }

    fn follow(self, source: &Value) -> Result<&Value, String> {
        let found = self
            .path
            .split('.')
            .skip(1)
            .try_fold(source, |value, key| match value {
                Value::Array(items) => items.get(key.parse::<usize>().ok()?),
                _ => value.get(key),
            });
        found.ok_or_else(|| format!("`${{{}}}` refers to nothing", self.path))
    }
}

fn in_text(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, Reference<'_>)> {
    REFERENCE.find_iter(text).map(|it| {
        (
            it.range(),
            Reference {
                path: &text[it.start() + 2..it.end() - 1],
            },
        )
    })
}

pub fn within(arguments: &Map<String, Value>) -> Vec<Reference<'_>> {
    let (mut found, mut unread): (_, Vec<_>) = (Vec::new(), arguments.values().collect());
    while let Some(value) = unread.pop() {
        match value {
            Value::String(text) => found.extend(in_text(text).map(|(_, reference)| reference)),
            Value::Array(items) => unread.extend(items),
            Value::Object(members) => unread.extend(members.values()),
            _ => {}
        }
    }
    found
}

/// The arguments with the values of the sources that `known` has, and pointers to the strings that
/// await others.
pub fn fill<'v>(
    tool: &Tool,
    arguments: &Map<String, Value>,
    known: &dyn Fn(&str) -> Option<&'v Value>,
) -> Result<(Value, Vec<String>), String> {
    let mut filler = Filler {
        known,
        pending: Vec::new(),
        bytes: 0,
    };
    let mut filled = Value::Object(arguments.clone());
    filler.value(&mut filled, "")?;
    // A rule's captures are text, and an id may be a number in one tool and a string in the next.
    for (name, value) in filled
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(name, value)| arguments[*name] != **value)
    {
        let text = if value.is_number() {
            Some(value.to_string())
        } else {
            value.as_str().map(str::to_owned)
        };
        let is_typed = tool.parameters()["properties"][name]["type"].is_string();
        if let Some(text) = text.filter(|_| is_typed) {
            *value = tool.arguments_from_text([(name, text)])[name].take();
        }
    }
    Ok((filled, filler.pending))
}

struct Filler<'k, 'v> {
    known: &'k dyn Fn(&str) -> Option<&'v Value>,
    pending: Vec<String>,
    bytes: usize,
}

impl Filler<'_, '_> {
    fn value(&mut self, value: &mut Value, pointer: &str) -> Result<(), String> {
        let child = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        match value {
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .try_for_each(|(at, it)| self.value(it, &child(&at.to_string()))),
            Value::Object(members) => members
                .iter_mut()
                .try_for_each(|(key, it)| self.value(it, &child(key))),
            Value::String(text) => {
                match self.text(text)? {
                    Some(filled) => *value = filled,
                    None => self.pending.push(pointer.to_owned()),
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A string that is one reference takes the value's type. `None` while a source is not known.
    fn text(&mut self, text: &str) -> Result<Option<Value>, String> {
        let (mut filled, mut copied) = (String::new(), 0);
        for (span, reference) in in_text(text) {
            let Some(source) = (self.known)(reference.source()) else {
                return Ok(None);
            };
            let value = reference.follow(source)?;
            let written = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            self.bytes += written.len();
            if self.bytes > MAX_FILLED_BYTES {
                return Err(format!(
                    "the references bring in more than {MAX_FILLED_BYTES} bytes"
                ));
            }
            if span.len() == text.len() {
                return Ok(Some(value.clone()));
            }
            filled.extend([&text[copied..span.start], &written]);
            copied = span.end;
        }
        Ok(Some(Value::String(filled + &text[copied..])))
    }
}
