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
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(inline)]
pub struct Ordered<V>(#[schemars(with = "BTreeMap<String, V>")] pub Vec<(String, V)>);

impl<V> Ordered<V> {
    pub fn iter(&self) -> impl Iterator<Item = &(String, V)> {
        self.0.iter()
    }
}

impl<V> Default for Ordered<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// A file or a list of files, or else a map that is written in place.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(inline, untagged)]
pub enum FilesOr<V> {
    Files(OneOrMany<String>),
    Inline(Ordered<V>),
}

impl<V> Default for FilesOr<V> {
    fn default() -> Self {
        Self::Inline(Ordered::default())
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

/// The visitor of each of the types above.
struct Forms<T>(PhantomData<T>);

macro_rules! deserialize_any_form {
    ($($name:ident<$parameter:ident $(: $bound:ident)?>),+) => {$(
        impl<'de, $parameter: Deserialize<'de> $(+ $bound)?> Deserialize<'de> for $name<$parameter> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Forms::<Self>(PhantomData))
            }
        }
    )+};
}

deserialize_any_form!(Ordered<V>, FilesOr<V>, Switch<T: Default>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for Forms<Ordered<V>> {
    type Value = Ordered<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Ordered)
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Forms<FilesOr<V>> {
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
        Forms::<Ordered<V>>(PhantomData)
            .visit_map(map)
            .map(FilesOr::Inline)
    }
}

impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Forms<Switch<T>> {
    type Value = Switch<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false or a map of settings")
    }

    fn visit_bool<E>(self, is_on: bool) -> Result<Self::Value, E> {
        Ok(Switch(is_on.then(T::default)))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(|settings| Switch(Some(settings)))
    }
}
