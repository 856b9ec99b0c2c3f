//! Values that may be written in more than one form. An untagged enum would hide which key is
//! wrong.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use signalbox_files::OneOrMany;

/// A map in the order in which it was written.
// An `IndexMap` would keep only one of the keys `1` and `"1"`, which YAML takes to be different.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(inline)]
pub struct OrderedMap<V>(#[schemars(with = "BTreeMap<String, V>")] pub Vec<(String, V)>);

impl<V> OrderedMap<V> {
    pub fn iter(&self) -> impl Iterator<Item = &(String, V)> {
        self.0.iter()
    }
}

impl<V> Default for OrderedMap<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// A file or a list of files, or else a map that is written in place.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(inline, untagged)]
pub enum FilesOr<V> {
    Files(OneOrMany<String>),
    Inline(OrderedMap<V>),
}

impl<V> Default for FilesOr<V> {
    fn default() -> Self {
        Self::Inline(OrderedMap::default())
    }
}

/// `false`, `true` for the default settings, or the settings.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(inline)]
pub struct Switch<T>(#[schemars(with = "Either<bool, T>")] pub Option<T>);

#[derive(JsonSchema)]
#[schemars(inline, untagged)]
#[expect(dead_code, reason = "it only describes two forms in the schema")]
enum Either<A, B> {
    First(A),
    Second(B),
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for OrderedMap<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OrderedMapVisitor(PhantomData))
    }
}

struct OrderedMapVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for OrderedMapVisitor<V> {
    type Value = OrderedMap<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(OrderedMap(entries))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for FilesOr<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FilesOrVisitor(PhantomData))
    }
}

struct FilesOrVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for FilesOrVisitor<V> {
    type Value = FilesOr<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a file, a list of files or a map")
    }

    fn visit_str<E>(self, file: &str) -> Result<Self::Value, E> {
        Ok(FilesOr::Files(OneOrMany(vec![file.to_owned()])))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, files: A) -> Result<Self::Value, A::Error> {
        OneOrMany::deserialize(SeqAccessDeserializer::new(files)).map(FilesOr::Files)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        let inline = OrderedMapVisitor(PhantomData).visit_map(map)?;
        Ok(FilesOr::Inline(inline))
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SwitchVisitor(PhantomData))
    }
}

struct SwitchVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for SwitchVisitor<T> {
    type Value = Switch<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false or a map of settings")
    }

    fn visit_bool<E>(self, is_on: bool) -> Result<Self::Value, E> {
        Ok(Switch(is_on.then(T::default)))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        let settings = T::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Switch(Some(settings)))
    }
}
