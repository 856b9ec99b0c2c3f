//! Finds descriptions that would make a model pick the wrong tool or call it wrongly.

use std::collections::{BTreeSet, HashMap};

use crate::{Registry, Tool, select::words};

/// Two descriptions that share this much of their words, weighted by rarity, are hard to tell
/// apart.
const CONFUSABLE_OVERLAP: f32 = 0.6;
/// A word in more descriptions than this says little, and comparing all that have it would take
/// quadratic time.
const COMMON_WORD_TOOLS: usize = 200;

pub(crate) fn warnings(registry: &Registry) -> Vec<String> {
    let tools: Vec<&Tool> = registry.tools().map(|tool| &**tool).collect();
    let gaps = tools
        .iter()
        .flat_map(|tool| gaps(tool).into_iter().map(move |gap| (*tool, gap)));
    let twins = confusable(&tools).into_iter().map(|(tool, twin)| {
        let cause = format!(
            "a model may confuse it with `{}`; name that tool in `when_not_to_use`",
            twin.name()
        );
        (tool, cause)
    });
    gaps.chain(twins)
        .map(|(tool, cause)| format!("{}: tool `{}`: {cause}", tool.path().display(), tool.name()))
        .collect()
}

fn gaps(tool: &Tool) -> Vec<String> {
    let spec = &tool.spec;
    let checks = [
        (
            spec.when_to_use.trim().is_empty(),
            "add `when_to_use`, so that a model knows when to call it",
        ),
        (
            spec.when_not_to_use.trim().is_empty(),
            "add `when_not_to_use`, so that a model knows when not to",
        ),
        (
            spec.name.contains('.'),
            "OpenAI and Anthropic refuse a name with a dot",
        ),
    ];
    checks
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, gap)| gap.to_owned())
        .collect()
}

/// Each tool with the earlier one most like it, if they are alike and neither tells the model of
/// the other.
fn confusable<'a>(tools: &[&'a Tool]) -> Vec<(&'a Tool, &'a Tool)> {
    let vocabulary =
        |tool: &&Tool| words(&format!("{} {}", tool.summary(), tool.spec.when_to_use)).collect();
    let vocabularies: Vec<BTreeSet<String>> = tools.iter().map(vocabulary).collect();
    let mut users = HashMap::<&str, Vec<usize>>::new();
    for (index, vocabulary) in vocabularies.iter().enumerate() {
        vocabulary
            .iter()
            .for_each(|word| users.entry(word).or_default().push(index));
    }
    users.retain(|_, users| users.len() <= COMMON_WORD_TOOLS);
    let users_of = |index: usize| {
        vocabularies[index]
            .iter()
            .filter_map(|word| users.get(word.as_str()))
    };
    // A word that only the pair has weighs as much as a word that only one of them has.
    let rarity = |users: &Vec<usize>| (1.0 + tools.len() as f32 / users.len().max(2) as f32).ln();
    let weights: Vec<f32> = (0..tools.len())
        .map(|index| users_of(index).map(rarity).sum())
        .collect();

    let twin_of = |index: usize| {
        let mut shared = vec![0.0; index];
        for users in users_of(index) {
            let weight = rarity(users);
            users
                .iter()
                .take_while(|other| **other < index)
                .for_each(|other| shared[*other] += weight);
        }
        let tool = tools[index];
        let overlaps = shared
            .iter()
            .zip(&weights)
            .map(|(shared, other)| shared / (weights[index] + other - shared));
        let points_to = |from: &Tool, to: &Tool| from.spec.when_not_to_use.contains(to.name());
        overlaps
            .zip(tools)
            .filter(|(overlap, other)| {
                *overlap >= CONFUSABLE_OVERLAP && !points_to(tool, other) && !points_to(other, tool)
            })
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, twin)| (tool, *twin))
    };
    (0..tools.len()).filter_map(twin_of).collect()
}
