//! Hybrid search over tools' names, descriptions and parameters.
//!
//! A tool's score is the cosine between request and tool, plus some of the cosine to the tool's
//! nearest telling word, plus some BM25. `docs/benchmarks/tools.md` says how the weights were
//! chosen.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use serde::Deserialize;
use serde_json::Value;
use signalbox_files::cache_dir;
use signalbox_inference::{DiskCache, Embedder};
use signalbox_search::{SmallIndex, dot};

use super::words;
use crate::Error;

/// The shares of description, name and whole text in a tool's vector. Embedded only as one text,
/// the description drowns in the parameters.
const VIEW_WEIGHTS: [f32; 3] = [1.0, 0.5, 0.5];
const NEAREST_WORD_WEIGHT: f32 = 0.25;
/// The worth of one matched term that only this tool has.
const KEYWORD_WEIGHT: f32 = 0.08;
/// The index proposes at least this many texts for scoring.
const CANDIDATES: usize = 48;
const MAX_WORDS_PER_TOOL: usize = 48;
/// The mean of a few vectors says little about what tools have in common, so it is taken over this
/// many zeros more.
const MEAN_DAMPING: f32 = 20.0;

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
        for (name, schema) in self.parameters["properties"]
            .as_object()
            .into_iter()
            .flatten()
        {
            text += &format!(
                " {}: {}",
                spaced(name),
                schema["description"].as_str().unwrap_or_default()
            );
        }
        text
    }

    fn views(&self) -> [String; 3] {
        [self.description.clone(), spaced(&self.name), self.text()]
    }

    /// The words of the name and description, apart from single Chinese characters and the shortest
    /// others.
    fn words(&self) -> BTreeSet<String> {
        let text = format!("{} {}", spaced(&self.name), self.description);
        words(&text)
            .filter(|word| word.chars().count() >= 3)
            .take(MAX_WORDS_PER_TOOL)
            .collect()
    }
}

/// `getOrderByID` and `get_order.by-id` as words.
fn spaced(identifier: &str) -> String {
    let letters: Vec<char> = identifier
        .chars()
        .map(|c| if c.is_alphanumeric() { c } else { ' ' })
        .collect();
    let mut spaced = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let (before, after) = (at.checked_sub(1).map(|at| letters[at]), letters.get(at + 1));
        let ends_acronym =
            before.is_some_and(char::is_uppercase) && after.is_some_and(|c| c.is_lowercase());
        if letter.is_uppercase() && (before.is_some_and(char::is_lowercase) || ends_acronym) {
            spaced.push(' ');
        }
        spaced.push(*letter);
    }
    spaced
}

type Vector = Vec<f32>;

/// An index of cards. All of its work blocks.
pub(crate) struct Ranker {
    embedder: Arc<Embedder>,
    /// Each card's text, and each of its examples.
    index: SmallIndex<usize>,
    /// Each card's words, as vectors that are shorter the more cards have the word.
    words: Vec<Vec<Arc<Vector>>>,
    /// The most texts that one card has in the index.
    widest: usize,
}

impl Ranker {
    /// Indexes the cards. Texts that the last index of the same `origin` held are not embedded
    /// again.
    pub fn new(embedder: Arc<Embedder>, cards: &[Card], origin: &Path) -> Result<Self, Error> {
        let dimensions = embedder.dimensions();
        let texts = cards.iter().flat_map(|card| {
            card.views()
                .into_iter()
                .chain(card.words())
                .chain(card.examples.clone())
        });
        let embedded = embed(&embedder, texts.collect(), origin)?;

        let vector_of = |card: &Card| {
            let views = card.views().map(|view| &embedded[&view][..]);
            unit(weighted_sum(
                dimensions,
                views.into_iter().zip(VIEW_WEIGHTS),
            ))
        };
        let vectors: Vec<Vector> = cards.iter().map(vector_of).collect();
        let centre = Centre::of(dimensions, vectors.iter().map(Vec::as_slice));
        let mut entries = Vec::new();
        for (position, (card, vector)) in cards.iter().zip(&vectors).enumerate() {
            entries.push((position, card.text(), centre.remove(vector)));
            entries.extend(
                card.examples
                    .iter()
                    .map(|text| (position, text.clone(), centre.remove(&embedded[text]))),
            );
        }
        Ok(Self {
            index: SmallIndex::new(embedder.dimensions(), entries)?,
            words: telling_words(cards, &embedded, dimensions),
            widest: cards
                .iter()
                .map(|card| card.examples.len() + 1)
                .max()
                .unwrap_or(1),
            embedder,
        })
    }

    /// The positions of the `k` most relevant cards among those allowed, best first.
    pub fn rank(
        &self,
        query: &str,
        k: usize,
        allow: impl Fn(usize) -> bool,
    ) -> Result<Vec<usize>, Error> {
        let vector = self.embedder.embed_query(query)?;
        let depth = CANDIDATES.max(k.min(self.words.len()) * self.widest);
        let probe = self.embedder.probe(query, &vector, depth)?;
        let candidates = self.index.search(probe, |position| allow(*position))?;
        // Vectors count only as far as the embedder can read the request's script.
        let understood = self.embedder.understands(query);
        let mut scored: Vec<(f32, usize)> = Vec::new();
        for (&position, found) in candidates {
            let nearest_word = self.words[position]
                .iter()
                .map(|word| dot(word, &vector))
                .fold(0.0, f32::max);
            let meaning = found.cosine + NEAREST_WORD_WEIGHT * nearest_word;
            scored.push((
                understood * meaning + KEYWORD_WEIGHT * found.bm25 / rarest(self.words.len()),
                position,
            ));
        }
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut seen = HashSet::new();
        Ok(scored
            .into_iter()
            .map(|(_, position)| position)
            .filter(|position| seen.insert(*position))
            .take(k)
            .collect())
    }
}

/// The inverse document frequency of a word that one card has.
fn rarest(cards: usize) -> f32 {
    (1.0 + cards as f32).ln()
}

fn embed(
    embedder: &Embedder,
    texts: BTreeSet<String>,
    origin: &Path,
) -> Result<HashMap<String, Vector>, Error> {
    // A server's fingerprint stays the same when it is given another model, which its vectors'
    // length may betray.
    let model = format!("{}/{}", embedder.fingerprint(), embedder.dimensions());
    // Projects share the cache, and a relative path would not tell them apart.
    let origin =
        std::path::absolute(Path::new(".").join(origin)).unwrap_or_else(|_| origin.to_owned());
    let purpose = format!("the descriptions for {}", origin.display());
    let list: Vec<&str> = texts.iter().map(String::as_str).collect();
    let cache = DiskCache::new(&cache_dir(), "tools");
    let vectors = cache.vectors(&model, &purpose, &list, |batch| {
        embedder.embed_documents(batch)
    })?;
    Ok(texts.into_iter().zip(vectors).collect())
}

fn telling_words(
    cards: &[Card],
    embedded: &HashMap<String, Vector>,
    dimensions: usize,
) -> Vec<Vec<Arc<Vector>>> {
    let mut users = BTreeMap::<String, f32>::new();
    cards
        .iter()
        .flat_map(Card::words)
        .for_each(|word| *users.entry(word).or_default() += 1.0);
    let centre = Centre::of(dimensions, users.keys().map(|word| &embedded[word][..]));
    let weighted = |(word, users): (&String, &f32)| {
        let rarity = ((1.0 + cards.len() as f32) / users).ln() / rarest(cards.len());
        (
            word.clone(),
            Arc::new(weighted_sum(
                dimensions,
                [(&centre.remove(&embedded[word])[..], rarity.sqrt())],
            )),
        )
    };
    let vectors: HashMap<String, Arc<Vector>> = users.iter().map(weighted).collect();
    cards
        .iter()
        .map(|card| {
            card.words()
                .iter()
                .map(|word| vectors[word].clone())
                .collect()
        })
        .collect()
}

/// What a set of vectors has in common. Without it, a vague tool is no longer near to every
/// request.
struct Centre(Vector);

impl Centre {
    fn of<'a>(dimensions: usize, vectors: impl ExactSizeIterator<Item = &'a [f32]>) -> Self {
        let share = 1.0 / (vectors.len() as f32 + MEAN_DAMPING);
        Self(weighted_sum(
            dimensions,
            vectors.map(|vector| (vector, share)),
        ))
    }

    fn remove(&self, vector: &[f32]) -> Vector {
        unit(weighted_sum(vector.len(), [(vector, 1.0), (&self.0, -1.0)]))
    }
}

fn weighted_sum<'a>(
    dimensions: usize,
    terms: impl IntoIterator<Item = (&'a [f32], f32)>,
) -> Vector {
    let mut sum = vec![0.0; dimensions];
    for (vector, weight) in terms {
        sum.iter_mut()
            .zip(vector)
            .for_each(|(sum, value)| *sum += weight * value);
    }
    sum
}

fn unit(vector: Vector) -> Vector {
    let length = dot(&vector, &vector).sqrt().max(f32::EPSILON);
    vector.into_iter().map(|value| value / length).collect()
}
