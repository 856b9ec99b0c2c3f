//! Finds descriptions that would make a model pick the wrong tool or call it wrongly.

use std::collections::{BTreeSet, HashMap};

use crate::tool::Tool;
use crate::words::words;

/// Two descriptions that share this much of their words, weighted by rarity, are hard to tell
/// apart.
const CONFUSABLE_OVERLAP: f32 = 0.6;
/// A word in more descriptions than this says little, and comparing all that have it would take
/// quadratic time.
const COMMON_WORD_TOOLS: usize = 200;

pub(crate) fn warnings(tools: &[&Tool]) -> Vec<String> {
    let mut warnings = Vec::new();
    for tool in tools {
        if tool.descriptor.when_to_use.trim().is_empty() {
            let cause = "add `when_to_use`, so that a model knows when to call it";
            warnings.push(warning(tool, cause));
        }
        if tool.descriptor.when_not_to_use.trim().is_empty() {
            let cause = "add `when_not_to_use`, so that a model knows when not to";
            warnings.push(warning(tool, cause));
        }
        if tool.name().contains('.') {
            let cause = "OpenAI and Anthropic refuse a name with a dot";
            warnings.push(warning(tool, cause));
        }
    }
    let index = WordIndex::new(tools);
    for (position, tool) in tools.iter().enumerate() {
        if let Some(other) = index.most_confusable(position) {
            let cause = format!(
                "a model may confuse it with `{}`; name that tool in `when_not_to_use`",
                other.name()
            );
            warnings.push(warning(tool, &cause));
        }
    }
    warnings
}

fn warning(tool: &Tool, cause: &str) -> String {
    format!("{}: tool `{}`: {cause}", tool.path().display(), tool.name())
}

/// An inverted index of the tools' descriptions.
struct WordIndex<'a> {
    tools: &'a [&'a Tool],
    vocabularies: Vec<BTreeSet<String>>,
    /// The positions of the tools that have each word, in order. Common words are left out.
    postings: HashMap<String, Vec<usize>>,
    /// The total weight of each tool's words.
    weights: Vec<f32>,
}

impl<'a> WordIndex<'a> {
    fn new(tools: &'a [&'a Tool]) -> Self {
        let mut index = Self {
            tools,
            vocabularies: Vec::new(),
            postings: HashMap::new(),
            weights: Vec::new(),
        };
        for (position, tool) in tools.iter().enumerate() {
            let text = format!("{} {}", tool.summary(), tool.descriptor.when_to_use);
            let vocabulary: BTreeSet<String> = words(&text).collect();
            for word in &vocabulary {
                index
                    .postings
                    .entry(word.clone())
                    .or_default()
                    .push(position);
            }
            index.vocabularies.push(vocabulary);
        }
        index
            .postings
            .retain(|_, posting| posting.len() <= COMMON_WORD_TOOLS);
        for position in 0..tools.len() {
            let weight = index
                .postings_of(position)
                .map(|posting| index.rarity(posting))
                .sum();
            index.weights.push(weight);
        }
        index
    }

    fn postings_of(&self, position: usize) -> impl Iterator<Item = &Vec<usize>> {
        self.vocabularies[position]
            .iter()
            .filter_map(|word| self.postings.get(word))
    }

    /// A word that only a pair has weighs as much as a word that only one of them has.
    fn rarity(&self, posting: &[usize]) -> f32 {
        (1.0 + self.tools.len() as f32 / posting.len().max(2) as f32).ln()
    }

    /// The earlier tool most like this one, if they are alike and neither tells the model of the
    /// other.
    fn most_confusable(&self, position: usize) -> Option<&'a Tool> {
        let mut shared_weights = vec![0.0; position];
        for posting in self.postings_of(position) {
            let weight = self.rarity(posting);
            for &earlier in posting.iter().take_while(|other| **other < position) {
                shared_weights[earlier] += weight;
            }
        }
        let tool = self.tools[position];
        let mut best = None;
        let mut best_overlap = CONFUSABLE_OVERLAP;
        for (earlier, shared) in shared_weights.into_iter().enumerate() {
            let other = self.tools[earlier];
            let overlap = shared / (self.weights[position] + self.weights[earlier] - shared);
            if overlap >= best_overlap && !mentions(tool, other) && !mentions(other, tool) {
                best = Some(other);
                best_overlap = overlap;
            }
        }
        best
    }
}

fn mentions(tool: &Tool, other: &Tool) -> bool {
    tool.descriptor.when_not_to_use.contains(other.name())
}
