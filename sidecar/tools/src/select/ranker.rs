//! Hybrid search over tools' names, descriptions and parameters.
//!
//! A tool's score is the cosine between request and tool, plus some of the cosine to the tool's
//! nearest rare keyword, plus some BM25. `docs/benchmarks/tools.md` says how the weights were
//! chosen.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use signalbox_files::cache_dir;
use signalbox_inference::{DiskCache, Embedder};
use signalbox_search::{SmallIndex, dot};

use super::vector::{Centroid, Vector, add_scaled, normalize, scaled};
use crate::card::Card;
use crate::error::Error;
use crate::words::split_identifier;

/// The shares of description, name and whole text in a tool's vector. Embedded only as one text,
/// the description drowns in the parameters.
const VIEW_WEIGHTS: [f32; 3] = [1.0, 0.5, 0.5];
const NEAREST_WORD_WEIGHT: f32 = 0.25;
/// The worth of one matched term that only this tool has.
const KEYWORD_WEIGHT: f32 = 0.08;
/// The index proposes at least this many texts for scoring.
const CANDIDATES: usize = 48;

/// Each text's vector.
type Embeddings = HashMap<String, Vector>;

/// An index of cards. All of its work blocks.
pub(crate) struct Ranker {
    embedder: Arc<Embedder>,
    /// Each card's text, and each of its examples.
    index: SmallIndex<usize>,
    /// Each card's keywords, as vectors that are shorter the more cards have the word.
    keywords: Vec<Vec<Arc<Vector>>>,
    max_texts_per_card: usize,
}

struct Scored {
    position: usize,
    score: f32,
}

impl Ranker {
    /// Indexes the cards. Texts that the last index of the same `origin` held are not embedded
    /// again.
    pub fn new(embedder: Arc<Embedder>, cards: &[Card], origin: &Path) -> Result<Self, Error> {
        let dimensions = embedder.dimensions();
        let mut texts = BTreeSet::new();
        for card in cards {
            texts.extend(views(card));
            texts.extend(card.keywords());
            texts.extend(card.examples.iter().cloned());
        }
        let embeddings = embed(&embedder, texts, origin)?;

        let vectors: Vec<Vector> = cards
            .iter()
            .map(|card| card_vector(card, &embeddings, dimensions))
            .collect();
        let centroid = Centroid::of(dimensions, vectors.iter());
        let mut entries = Vec::new();
        for (position, card) in cards.iter().enumerate() {
            let vector = centroid.subtract_from(&vectors[position]);
            entries.push((position, card.text(), vector));
            for example in &card.examples {
                let vector = centroid.subtract_from(&embeddings[example]);
                entries.push((position, example.clone(), vector));
            }
        }
        let max_examples = cards.iter().map(|card| card.examples.len()).max();
        Ok(Self {
            index: SmallIndex::new(embedder.dimensions(), entries)?,
            keywords: keyword_vectors(cards, &embeddings, dimensions),
            max_texts_per_card: 1 + max_examples.unwrap_or(0),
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
        let card_count = self.keywords.len();
        let vector = self.embedder.embed_query(query)?;
        let depth = CANDIDATES.max(k.min(card_count) * self.max_texts_per_card);
        let probe = self.embedder.probe(query, &vector, depth)?;
        let candidates = self.index.search(probe, |position| allow(*position))?;
        // Vectors count only as far as the embedder can read the request's script.
        let understood = self.embedder.understands(query);
        let mut ranking = Vec::new();
        for (&position, found) in candidates {
            let nearest_word = self.keywords[position]
                .iter()
                .map(|word| dot(word, &vector))
                .fold(0.0, f32::max);
            let semantic = found.cosine + NEAREST_WORD_WEIGHT * nearest_word;
            let lexical = KEYWORD_WEIGHT * found.bm25 / max_idf(card_count);
            let score = understood * semantic + lexical;
            ranking.push(Scored { position, score });
        }
        ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut seen = HashSet::new();
        Ok(ranking
            .into_iter()
            .map(|scored| scored.position)
            .filter(|position| seen.insert(*position))
            .take(k)
            .collect())
    }
}

/// The texts that make up a card's vector, in the order of [`VIEW_WEIGHTS`].
fn views(card: &Card) -> [String; 3] {
    [
        card.description.clone(),
        split_identifier(&card.name),
        card.text(),
    ]
}

fn card_vector(card: &Card, embeddings: &Embeddings, dimensions: usize) -> Vector {
    let mut sum = vec![0.0; dimensions];
    for (view, weight) in views(card).iter().zip(VIEW_WEIGHTS) {
        add_scaled(&mut sum, &embeddings[view], weight);
    }
    normalize(sum)
}

fn keyword_vectors(
    cards: &[Card],
    embeddings: &Embeddings,
    dimensions: usize,
) -> Vec<Vec<Arc<Vector>>> {
    let mut frequencies = BTreeMap::<String, f32>::new();
    for word in cards.iter().flat_map(Card::keywords) {
        *frequencies.entry(word).or_default() += 1.0;
    }
    let centroid = Centroid::of(dimensions, frequencies.keys().map(|word| &embeddings[word]));
    let mut vectors = HashMap::new();
    for (word, frequency) in frequencies {
        let rarity = ((1.0 + cards.len() as f32) / frequency).ln() / max_idf(cards.len());
        let direction = centroid.subtract_from(&embeddings[&word]);
        vectors.insert(word, Arc::new(scaled(&direction, rarity.sqrt())));
    }
    let mut by_card = Vec::new();
    for card in cards {
        let keywords = card.keywords();
        by_card.push(keywords.iter().map(|word| vectors[word].clone()).collect());
    }
    by_card
}

/// The inverse document frequency of a word that one card has.
fn max_idf(cards: usize) -> f32 {
    (1.0 + cards as f32).ln()
}

fn embed(embedder: &Embedder, texts: BTreeSet<String>, origin: &Path) -> Result<Embeddings, Error> {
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
