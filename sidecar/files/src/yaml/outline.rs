//! Finds the line on which a value stands.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// A document's structure without its values.
#[derive(Default)]
pub(super) struct Outline {
    children: Vec<Child>,
}

struct Child {
    /// Its key in a map, or its index in a list.
    name: String,
    line: u64,
    outline: Outline,
}

impl Outline {
    /// The line of the value at `pointer`, or of the nearest enclosing value that exists.
    pub fn line_of(&self, pointer: &str) -> Option<u64> {
        let mut outline = self;
        let mut line = None;
        for step in pointer.split('/') {
            let Some(child) = outline.children.iter().find(|child| child.name == step) else {
                break;
            };
            line = Some(child.line);
            outline = &child.outline;
        }
        line
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

struct OutlineVisitor;

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML value")
    }

    fn visit_unit<E>(self) -> Result<Outline, E> {
        Ok(Outline::default())
    }

    fn visit_bool<E>(self, _: bool) -> Result<Outline, E> {
        Ok(Outline::default())
    }

    fn visit_i64<E>(self, _: i64) -> Result<Outline, E> {
        Ok(Outline::default())
    }

    fn visit_u64<E>(self, _: u64) -> Result<Outline, E> {
        Ok(Outline::default())
    }

    fn visit_f64<E>(self, _: f64) -> Result<Outline, E> {
        Ok(Outline::default())
    }

    fn visit_str<E>(self, _: &str) -> Result<Outline, E> {
        Ok(Outline::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Outline, A::Error> {
        let mut children = Vec::new();
        while let Some(item) = items.next_element::<Spanned<Outline>>()? {
            children.push(Child {
                name: children.len().to_string(),
                line: item.referenced.line(),
                outline: item.value,
            });
        }
        Ok(Outline { children })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Outline, A::Error> {
        let mut children = Vec::new();
        while let Some((key, outline)) = entries.next_entry::<Spanned<String>, Outline>()? {
            children.push(Child {
                name: key.value,
                line: key.referenced.line(),
                outline,
            });
        }
        Ok(Outline { children })
    }
}
