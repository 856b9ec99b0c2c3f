//! Hybrid search over tools' names, descriptions and parameters.

use std::{collections::HashMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;
use signalbox_search::{Embedder, SmallIndex};

use crate::Error;

/// What selection knows of a tool.
#[derive(Debug, Clone, Deserialize)]
pub struct Card {
    /// The tool's name.
    pub name: String,
    /// What it does and when to use it.
    #[serde(default)]
    pub description: String,
    /// Its JSON Schema.
    #[serde(default)]
    pub parameters: Value,
    /// Requests that call for it.
    #[serde(default)]
    pub examples: Vec<String>,
}

impl Card {
    pub(super) fn text(&self) -> String {
        let mut text = format!("{}: {}", spaced(&self.name), self.description);
        for (name, schema) in self.parameters["properties"].as_object().into_iter().flatten() {
            text += &format!(" {}: {}", spaced(name), schema["description"].as_str().unwrap_or_default());
        }
        text
    }
}

/// `getOrderByID` and `get_order.by-id` as words.
fn spaced(identifier: &str) -> String {
    let letters: Vec<char> = identifier.chars().map(|c| if c.is_alphanumeric() { c } else { ' ' }).collect();
    let mut spaced = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let (before, after) = (at.checked_sub(1).map(|at| letters[at]), letters.get(at + 1));
        let ends_acronym = before.is_some_and(char::is_uppercase) && after.is_some_and(|c| c.is_lowercase());
        if letter.is_uppercase() && (before.is_some_and(char::is_lowercase) || ends_acronym) {
            spaced.push(' ');
        }
        spaced.push(*letter);
    }
    spaced
}

/// An index of cards. All of its work blocks.
pub struct Ranker {
    embedder: Arc<Embedder>,
    index: SmallIndex<usize>,
    vectors: HashMap<String, Vec<f32>>,
    /// The most texts that one card has.
    widest: usize,
}

impl Ranker {
    /// Indexes the cards. Texts that `previous` has embedded are not embedded again.
    pub fn new(embedder: Arc<Embedder>, cards: &[Card], previous: Option<&Self>) -> Result<Self, Error> {
        let texts_of = |(index, card): (usize, &Card)| {
            card.examples.clone().into_iter().chain([card.text()]).map(move |text| (index, text))
        };
        let texts: Vec<(usize, String)> = cards.iter().enumerate().flat_map(texts_of).collect();
        let previous = previous.filter(|previous| previous.embedder.fingerprint() == embedder.fingerprint());
        let kept = texts.iter().filter_map(|(_, text)| Some((text.clone(), previous?.vectors.get(text)?.clone())));
        let mut vectors: HashMap<String, Vec<f32>> = kept.collect();
        let new: Vec<&str> =
            texts.iter().map(|(_, text)| &**text).filter(|text| !vectors.contains_key(*text)).collect();
        vectors.extend(new.iter().map(|text| (*text).to_owned()).zip(embedder.embed_documents(&new)?));

        let entries = texts.iter().map(|(index, text)| (*index, text.clone(), vectors[text].clone()));
        let index = SmallIndex::from_vectors(embedder.clone(), entries)?;
        let widest = cards.iter().map(|card| card.examples.len() + 1).max().unwrap_or(1);
        Ok(Self { embedder, index, vectors, widest })
    }

    /// The positions of the `k` most relevant cards among those allowed, best first.
    pub fn rank(&self, query: &str, k: usize, allow: impl Fn(usize) -> bool) -> Result<Vec<usize>, Error> {
        let hits = self.index.search(query, k * self.widest, |index| allow(*index))?;
        let mut seen = std::collections::HashSet::new();
        Ok(hits.into_iter().map(|(index, _)| *index).filter(|index| seen.insert(*index)).take(k).collect())
    }
}
