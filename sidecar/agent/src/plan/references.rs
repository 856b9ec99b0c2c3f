//! `${step.field.0}` in a step's arguments. What a reference brings in is never read for references
//! again.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};
use signalbox_tools::Tool;

/// The name under which references find a plan's input.
pub const INPUT: &str = "input";
/// What references may bring into one call, in bytes of JSON.
const MAX_FILLED_BYTES: usize = 1 << 20;

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^{}]+)\}").expect("a valid pattern"));

#[derive(Clone, Copy)]
pub struct Reference<'p> {
    /// What is between the braces.
    path: &'p str,
}

impl<'p> Reference<'p> {
    /// A step's id, or `input`.
    pub fn source(self) -> &'p str {
        self.path.split('.').next().unwrap_or_default()
    }

    /// The names and indexes that follow the source.
    pub fn keys(self) -> impl Iterator<Item = &'p str> {
        self.path.split('.').skip(1)
    }

    /// The part of `source` that it refers to.
    fn resolve(self, source: &Value) -> Result<&Value, String> {
        let found = self.keys().try_fold(source, |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            _ => value.get(key),
        });
        found.ok_or_else(|| format!("`${{{}}}` refers to nothing", self.path))
    }
}

/// The references in `text`, each with its span.
fn find_in_text(text: &str) -> impl Iterator<Item = (Range<usize>, Reference<'_>)> {
    REFERENCE.find_iter(text).map(|found| {
        let path = &text[found.start() + "${".len()..found.end() - "}".len()];
        (found.range(), Reference { path })
    })
}

/// The references at any depth of `arguments`.
pub fn find_all(arguments: &Map<String, Value>) -> Vec<Reference<'_>> {
    let mut found = Vec::new();
    let mut unread: Vec<_> = arguments.values().collect();
    while let Some(value) = unread.pop() {
        match value {
            Value::String(text) => found.extend(find_in_text(text).map(|(_, reference)| reference)),
            Value::Array(items) => unread.extend(items),
            Value::Object(members) => unread.extend(members.values()),
            _ => {}
        }
    }
    found
}

/// A call's arguments, after [`fill`].
pub struct Filled {
    pub arguments: Value,
    /// JSON pointers to the strings that refer to a source which is not known yet.
    pub unresolved: Vec<String>,
}

/// Fills in the references to the sources that `data_of` knows.
pub fn fill<'v>(
    tool: &Tool,
    template: &Map<String, Value>,
    data_of: &dyn Fn(&str) -> Option<&'v Value>,
) -> Result<Filled, String> {
    let mut filler = Filler {
        data_of,
        unresolved: Vec::new(),
        filled_bytes: 0,
    };
    let mut arguments = template.clone();
    filler.fill_object(&mut arguments, "")?;
    for (name, value) in &mut arguments {
        if template[name] != *value {
            coerce(tool, name, value);
        }
    }
    Ok(Filled {
        arguments: Value::Object(arguments),
        unresolved: filler.unresolved,
    })
}

/// Gives `value` the type of the parameter `name`. A rule's captures are text, and an id may be a
/// number in one tool and a string in the next.
fn coerce(tool: &Tool, name: &str, value: &mut Value) {
    let text = match &*value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => return,
    };
    if tool.parameters()["properties"][name]["type"].is_string() {
        *value = tool.arguments_from_text([(name, text)])[name].take();
    }
}

struct Filler<'d, 'v> {
    data_of: &'d dyn Fn(&str) -> Option<&'v Value>,
    unresolved: Vec<String>,
    filled_bytes: usize,
}

impl Filler<'_, '_> {
    /// Fills in `value`, which is at `pointer` in the arguments.
    fn fill_value(&mut self, value: &mut Value, pointer: &str) -> Result<(), String> {
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.fill_value(item, &format!("{pointer}/{index}"))?;
                }
            }
            Value::Object(members) => self.fill_object(members, pointer)?,
            Value::String(text) => match self.fill_text(text)? {
                Some(filled) => *value = filled,
                None => self.unresolved.push(pointer.to_owned()),
            },
            _ => {}
        }
        Ok(())
    }

    fn fill_object(
        &mut self,
        members: &mut Map<String, Value>,
        pointer: &str,
    ) -> Result<(), String> {
        for (key, member) in members {
            let escaped_key = key.replace('~', "~0").replace('/', "~1");
            self.fill_value(member, &format!("{pointer}/{escaped_key}"))?;
        }
        Ok(())
    }

    /// A string that is one reference takes the value's type. `None` while a source is not known.
    fn fill_text(&mut self, text: &str) -> Result<Option<Value>, String> {
        let mut filled = String::new();
        let mut copied_up_to = 0;
        for (span, reference) in find_in_text(text) {
            let Some(source) = (self.data_of)(reference.source()) else {
                return Ok(None);
            };
            let value = reference.resolve(source)?;
            let replacement = match value {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            self.filled_bytes += replacement.len();
            if self.filled_bytes > MAX_FILLED_BYTES {
                return Err(format!(
                    "the references bring in more than {MAX_FILLED_BYTES} bytes"
                ));
            }
            if span.len() == text.len() {
                return Ok(Some(value.clone()));
            }
            filled.push_str(&text[copied_up_to..span.start]);
            filled.push_str(&replacement);
            copied_up_to = span.end;
        }
        filled.push_str(&text[copied_up_to..]);
        Ok(Some(Value::String(filled)))
    }
}
