//! Makes variations of the examples. The encoder embeds them, so they need no labels and no
//! grammar.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ndarray::{Array2, Axis};
use signalbox_intent::table::{Key, Table};
use signalbox_intent::text::{Token, is_glyph};

use super::Sample;

/// The most variations of one example.
const PER_EXAMPLE: usize = 16;
/// Examples and variations together stop at this many, since each costs a run of the encoder.
const MOST_TEXTS: usize = 24_000;
/// How many of a word's nearest words may replace it.
const NEIGHBOURS: usize = 20;
const DROPPED: f32 = 0.35;
const REPLACED: f32 = 0.4;

/// A text, and the two samples that it was made from.
pub struct Variation {
    pub text: String,
    pub sources: [usize; 2],
}

/// The encoder's words.
pub struct Thesaurus<'a> {
    pub words: &'a [String],
    pub rows: &'a Table,
    pub vectors: &'a Array2<f32>,
}

impl Thesaurus<'_> {
    fn neighbours(&self, rows: &[usize]) -> BTreeMap<usize, Vec<usize>> {
        let mut neighbours = BTreeMap::new();
        for rows in rows.chunks(256) {
            let cosines = self.vectors.select(Axis(0), rows).dot(&self.vectors.t());
            for (&row, cosines) in rows.iter().zip(cosines.rows()) {
                let mut others: Vec<(usize, f32)> = cosines
                    .iter()
                    .copied()
                    .enumerate()
                    .filter(|it| it.0 != row)
                    .collect();
                if others.len() > NEIGHBOURS {
                    others.select_nth_unstable_by(NEIGHBOURS, |a, b| b.1.total_cmp(&a.1));
                }
                let mut nearest: Vec<usize> =
                    others.iter().take(NEIGHBOURS).map(|it| it.0).collect();
                nearest.sort_unstable();
                neighbours.insert(row, nearest);
            }
        }
        neighbours
    }

    /// The row of a word that is long enough to carry meaning.
    fn row(&self, word: &str) -> Option<usize> {
        self.rows
            .get(Key::of(word))
            .filter(|_| word.len() > 3)
            .map(|row| row as usize)
    }
}

/// Variations of the `chosen` samples: with words dropped, with words replaced, and spliced with
/// another sample.
pub fn variations(
    samples: &[Sample],
    chosen: &[usize],
    thesaurus: &Thesaurus<'_>,
) -> Vec<Variation> {
    let rounds = (MOST_TEXTS / chosen.len().max(1))
        .saturating_sub(1)
        .min(PER_EXAMPLE);
    if rounds == 0 {
        return Vec::new();
    }
    let words_of = |at: usize| -> Vec<&str> {
        let view = samples[at].text.view();
        view.words()
            .map(|&Token { start, end, .. }| view.between(start..end))
            .collect()
    };
    let replaceable: BTreeSet<usize> = chosen
        .iter()
        .flat_map(|&at| words_of(at))
        .filter_map(|it| thesaurus.row(it))
        .collect();
    let neighbours = thesaurus.neighbours(&Vec::from_iter(replaceable));
    let mut kin: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
    chosen
        .iter()
        .for_each(|&at| kin.entry(samples[at].intent).or_default().push(at));

    let mut variations = Vec::new();
    for &at in chosen {
        // Seeded by its own text, an example's variations mostly survive an edit elsewhere, and
        // stay in the cache.
        let mut random = Rng::with_seed(Key::of(samples[at].text.as_str()).into());
        let first_kind = random.u32(..4);
        for kind in (first_kind..).take(rounds) {
            let (mut words, mut partner) = (words_of(at), at);
            match kind % 4 {
                0 => words.retain(|_| random.f32() > DROPPED),
                1 => {
                    for word in &mut words {
                        let nearest = thesaurus
                            .row(word)
                            .filter(|_| random.f32() < REPLACED)
                            .map(|row| &neighbours[&row]);
                        if let Some(&other) = nearest.and_then(|nearest| random.choice(nearest)) {
                            *word = &thesaurus.words[other];
                        }
                    }
                }
                kind => {
                    let partners = if kind == 2 {
                        &kin[&samples[at].intent]
                    } else {
                        chosen
                    };
                    partner = partners[random.u32(..partners.len() as u32) as usize];
                    words = splice(words, words_of(partner), &mut random);
                }
            }
            variations.push(Variation {
                text: sentence(&words),
                sources: [at, partner],
            });
        }
    }
    variations.retain(|variation| !variation.text.is_empty());
    variations
}

/// The start of one text and the end of the other.
fn splice<'a>(one: Vec<&'a str>, other: Vec<&'a str>, random: &mut Rng) -> Vec<&'a str> {
    let (mut start, end) = if random.bool() {
        (one, other)
    } else {
        (other, one)
    };
    let cut = 0.25 + random.f32() / 2.0;
    start.truncate((start.len() as f32 * cut).round() as usize);
    start.extend(&end[(end.len() as f32 * cut) as usize..]);
    start
}

/// Joins words with spaces, and Chinese characters without.
fn sentence(words: &[&str]) -> String {
    let mut sentence = String::new();
    for word in words {
        let runs_on =
            sentence.is_empty() || (sentence.ends_with(is_glyph) && word.starts_with(is_glyph));
        if !runs_on {
            sentence.push(' ');
        }
        sentence.push_str(word);
    }
    sentence
}
