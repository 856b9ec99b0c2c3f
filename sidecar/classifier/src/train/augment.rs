//! Makes variations of the examples. The encoder embeds them, so they need no labels and no
//! grammar.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ndarray::{ArrayView1, Axis};
use signalbox_intent::table::Key;
use signalbox_intent::text::is_glyph;

use super::dataset::Sample;
use super::vocabulary::Vocabulary;

const MAX_PER_EXAMPLE: usize = 16;
/// Examples and variations together stop at this many, since each costs a run of the encoder.
const MAX_TEXTS: usize = 24_000;
/// How many of a word's nearest words may replace it.
const NEIGHBOURS: usize = 20;
/// Neighbours are found for this many words at a time, which bounds the matrix of cosines.
const NEIGHBOUR_BATCH: usize = 256;
/// A shorter word carries too little meaning to be replaced.
const MIN_REPLACED_BYTES: usize = 4;
const DROP_PROBABILITY: f32 = 0.35;
const REPLACE_PROBABILITY: f32 = 0.4;

/// A text, and the two samples that it was made from.
pub struct Variation {
    pub text: String,
    pub sources: [usize; 2],
}

#[derive(Clone, Copy)]
enum Edit {
    DropWords,
    ReplaceWords,
    SpliceWithinIntent,
    SpliceWithAny,
}

/// Each example goes round these, from a random start.
const EDITS: [Edit; 4] = [
    Edit::DropWords,
    Edit::ReplaceWords,
    Edit::SpliceWithinIntent,
    Edit::SpliceWithAny,
];

/// Variations of the samples at the `chosen` positions.
pub fn variations(samples: &[Sample], chosen: &[usize], vocabulary: &Vocabulary) -> Vec<Variation> {
    let texts_per_example = MAX_TEXTS / chosen.len().max(1);
    let per_example = texts_per_example.saturating_sub(1).min(MAX_PER_EXAMPLE);
    if per_example == 0 {
        return Vec::new();
    }
    let augmenter = Augmenter::new(samples, chosen, vocabulary);
    let mut variations = Vec::new();
    for &sample in chosen {
        // Seeded by its own text, an example's variations mostly survive an edit elsewhere, and
        // stay in the cache.
        let mut random = Rng::with_seed(Key::of(samples[sample].text.as_str()).into());
        let first = random_index(EDITS.len(), &mut random);
        for edit in EDITS.into_iter().cycle().skip(first).take(per_example) {
            let variation = augmenter.vary(sample, edit, &mut random);
            if !variation.text.is_empty() {
                variations.push(variation);
            }
        }
    }
    variations
}

struct Augmenter<'a> {
    samples: &'a [Sample],
    chosen: &'a [usize],
    chosen_by_intent: BTreeMap<Option<usize>, Vec<usize>>,
    vocabulary: &'a Vocabulary,
    /// For the row of each word that may be replaced, the rows of its nearest words.
    neighbours: BTreeMap<usize, Vec<usize>>,
}

impl<'a> Augmenter<'a> {
    fn new(samples: &'a [Sample], chosen: &'a [usize], vocabulary: &'a Vocabulary) -> Self {
        let mut chosen_by_intent: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let mut replaceable = BTreeSet::new();
        for &index in chosen {
            let Sample { text, intent, .. } = &samples[index];
            chosen_by_intent.entry(*intent).or_default().push(index);
            for word in text.span().word_texts() {
                replaceable.extend(replaceable_row(vocabulary, word));
            }
        }
        let replaceable: Vec<usize> = replaceable.into_iter().collect();
        Self {
            samples,
            chosen,
            chosen_by_intent,
            vocabulary,
            neighbours: neighbours(vocabulary, &replaceable),
        }
    }

    fn words(&self, sample: usize) -> Vec<&'a str> {
        self.samples[sample].text.span().word_texts().collect()
    }

    fn vary(&self, sample: usize, edit: Edit, random: &mut Rng) -> Variation {
        let mut words = self.words(sample);
        match edit {
            Edit::DropWords => words.retain(|_| random.f32() > DROP_PROBABILITY),
            Edit::ReplaceWords => self.replace_words(&mut words, random),
            Edit::SpliceWithinIntent => {
                let partners = &self.chosen_by_intent[&self.samples[sample].intent];
                return self.splice(sample, partners, random);
            }
            Edit::SpliceWithAny => return self.splice(sample, self.chosen, random),
        }
        Variation {
            text: join_words(&words),
            sources: [sample; 2],
        }
    }

    fn replace_words(&self, words: &mut [&'a str], random: &mut Rng) {
        for word in words {
            if let Some(row) = replaceable_row(self.vocabulary, word)
                && random.f32() < REPLACE_PROBABILITY
                && let Some(&neighbour) = random.choice(&self.neighbours[&row])
            {
                *word = &self.vocabulary.words[neighbour];
            }
        }
    }

    /// The start of one text and the end of another, cut somewhere in their middle half.
    fn splice(&self, sample: usize, partners: &[usize], random: &mut Rng) -> Variation {
        let partner = partners[random_index(partners.len(), random)];
        let mut start = self.words(partner);
        let mut end = self.words(sample);
        if random.bool() {
            std::mem::swap(&mut start, &mut end);
        }
        let cut = 0.25 + random.f32() / 2.0;
        start.truncate((start.len() as f32 * cut).round() as usize);
        start.extend(&end[(end.len() as f32 * cut) as usize..]);
        Variation {
            text: join_words(&start),
            sources: [sample, partner],
        }
    }
}

/// Draws a `u32`, which unlike a `usize` is the same on every platform.
fn random_index(len: usize, random: &mut Rng) -> usize {
    random.u32(..len as u32) as usize
}

fn replaceable_row(vocabulary: &Vocabulary, word: &str) -> Option<usize> {
    if word.len() < MIN_REPLACED_BYTES {
        return None;
    }
    Some(vocabulary.rows.get(Key::of(word))? as usize)
}

fn neighbours(vocabulary: &Vocabulary, rows: &[usize]) -> BTreeMap<usize, Vec<usize>> {
    let vectors = &vocabulary.vectors;
    let mut neighbours = BTreeMap::new();
    for batch in rows.chunks(NEIGHBOUR_BATCH) {
        let cosines = vectors.select(Axis(0), batch).dot(&vectors.t());
        for (&row, cosines) in batch.iter().zip(cosines.rows()) {
            neighbours.insert(row, nearest_rows(cosines, row));
        }
    }
    neighbours
}

/// The rows with the highest `cosines`, apart from `own_row`, in order of row.
fn nearest_rows(cosines: ArrayView1<'_, f32>, own_row: usize) -> Vec<usize> {
    let mut others: Vec<(usize, f32)> = cosines.iter().copied().enumerate().collect();
    others.remove(own_row);
    if others.len() > NEIGHBOURS {
        others.select_nth_unstable_by(NEIGHBOURS, |(_, a), (_, b)| b.total_cmp(a));
    }
    others.truncate(NEIGHBOURS);
    let mut nearest: Vec<usize> = others.iter().map(|&(row, _)| row).collect();
    nearest.sort_unstable();
    nearest
}

/// Joins words with spaces, and Chinese characters without.
fn join_words(words: &[&str]) -> String {
    let mut text = String::new();
    for word in words {
        let joins_glyphs = text.ends_with(is_glyph) && word.starts_with(is_glyph);
        if !text.is_empty() && !joins_glyphs {
            text.push(' ');
        }
        text.push_str(word);
    }
    text
}
