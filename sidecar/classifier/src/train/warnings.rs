//! Warns of intents that the held-out predictions show to be hard to learn.

use std::collections::BTreeMap;

use signalbox_protocol::understand::OTHER;

use super::prediction::Prediction;
use crate::findings;

const MIN_EXAMPLES: usize = 5;
/// Two intents are too alike when this share of their held-out examples is taken for the other's.
const CONFUSED_SHARE: f32 = 0.25;
/// Fewer confusions than this may be chance.
const MIN_CONFUSIONS: usize = 3;

pub fn collect(intents: &[&str], held_out: &[Prediction]) -> Vec<String> {
    let tally = Tally::new(intents, held_out);
    let mut warnings = Vec::new();
    warnings.extend(tally.too_few_examples());
    warnings.extend(tally.too_alike());
    warnings
}

struct Tally<'a> {
    intents: &'a [&'a str],
    /// The number of examples of each intent.
    examples: Vec<usize>,
    /// For each pair of intents, lower first, how often either was taken for the other.
    confusions: BTreeMap<(usize, usize), usize>,
}

impl<'a> Tally<'a> {
    fn new(intents: &'a [&'a str], held_out: &[Prediction]) -> Self {
        let mut examples = vec![0; intents.len()];
        let mut confusions = BTreeMap::new();
        for prediction in held_out {
            let candidates = prediction.encoder.as_ref().unwrap_or(&prediction.filter);
            let Some((truth, best)) = prediction.intent.zip(candidates.first()) else {
                continue;
            };
            examples[truth] += 1;
            if truth != best.intent {
                let pair = (truth.min(best.intent), truth.max(best.intent));
                *confusions.entry(pair).or_default() += 1;
            }
        }
        Self {
            intents,
            examples,
            confusions,
        }
    }

    fn too_few_examples(&self) -> Option<String> {
        let mut found = Vec::new();
        for (&name, &count) in self.intents.iter().zip(&self.examples) {
            if name != OTHER && count < MIN_EXAMPLES {
                found.push(format!("`{name}` ({count})"));
            }
        }
        let heading = format!("these intents have fewer than {MIN_EXAMPLES} examples");
        findings::warning(&heading, &found)
    }

    fn too_alike(&self) -> Option<String> {
        let mut found = Vec::new();
        for (&(first, second), &confused) in &self.confusions {
            let total = self.examples[first] + self.examples[second];
            if confused >= MIN_CONFUSIONS && confused as f32 >= CONFUSED_SHARE * total as f32 {
                found.push(format!(
                    "`{}` and `{}` ({confused} of {total} confused)",
                    self.intents[first], self.intents[second]
                ));
            }
        }
        let heading = "these intents are too alike; merge them, or add examples that differ";
        findings::warning(heading, &found)
    }
}
