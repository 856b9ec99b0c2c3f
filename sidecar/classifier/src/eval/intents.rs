//! `signalbox eval intents`.

mod report;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use signalbox_protocol::understand::{OTHER, Tier, Understanding};
use signalbox_runtime::Progress;

pub use self::report::IntentReport;
use self::report::{Confusion, IntentQuality, Quality, TierReport};
use super::evaluator::{Evaluator, Outcome};
use super::rows::{self, Message};
use super::stats::{Latency, share};
use crate::config::IntentsConfig;
use crate::error::Result;
use crate::examples::deserialize_label;

const MAX_CONFUSIONS_SHOWN: usize = 10;
const MAX_EXAMPLE_CHARS: usize = 80;
const CALIBRATION_BINS: usize = 10;

#[derive(Deserialize)]
struct Row {
    text: String,
    #[serde(deserialize_with = "deserialize_label")]
    label: String,
    #[serde(default)]
    history: Vec<Message>,
}

struct Case<'a> {
    text: &'a str,
    expected: &'a str,
    outcome: Outcome,
}

impl Case<'_> {
    fn found(&self) -> &str {
        &self.outcome.last.intent
    }

    fn is_right(&self) -> bool {
        self.found() == self.expected
    }

    fn left_filter(&self) -> bool {
        self.outcome.filter.wants_sidecar
    }
}

impl Evaluator<'_> {
    /// Classifies a file's rows of `text`, `label` and, optionally, `history`.
    pub async fn intents(&self, config: &IntentsConfig, file: &Path) -> Result<IntentReport> {
        let rows: Vec<Row> = rows::read(file, &["text", "label"])?;
        let progress = Progress::items("evaluating rows", rows.len());
        let mut cases = Vec::new();
        let mut unknown_labels = BTreeSet::new();
        for row in &rows {
            progress.advance(1);
            let label = config.intent_of(&row.label);
            let mut intents = self.refiner.intents().iter();
            let known = intents.find(|intent| intent.eq_ignore_ascii_case(label));
            if known.is_none() {
                unknown_labels.insert(label.to_owned());
            }
            cases.push(Case {
                text: &row.text,
                expected: known.map_or(OTHER, String::as_str),
                outcome: self.run(&row.text, &row.history).await,
            });
        }
        let in_scope = cases.iter().filter(|case| case.expected != OTHER);
        Ok(IntentReport {
            rows: cases.len(),
            all_tiers: quality(&cases, |outcome| &outcome.last),
            filter_alone: quality(&cases, |outcome| &outcome.filter),
            left_filter: share(cases.iter().map(Case::left_filter)),
            in_scope_left_filter: share(in_scope.map(Case::left_filter)),
            degraded: cases.iter().filter(|case| case.outcome.is_degraded).count(),
            unknown_labels,
            tiers: by_tier(&cases),
            intents: by_intent(&cases),
            confusions: confusions(&cases),
        })
    }
}

/// The quality of the result that `stage` picks from each outcome.
fn quality(cases: &[Case<'_>], stage: impl Fn(&Outcome) -> &Understanding) -> Quality {
    let mut in_scope = Vec::new();
    let mut closed_set = Vec::new();
    let mut out_of_scope = Vec::new();
    let mut confidence_gaps = [0.0; CALIBRATION_BINS];
    for case in cases {
        let found = stage(&case.outcome);
        let is_right = found.intent == case.expected;
        if case.expected == OTHER {
            out_of_scope.push(is_right);
        } else {
            in_scope.push(is_right);
            closed_set.push(likeliest_in_scope(found) == Some(case.expected));
        }
        let confidence = f64::from(found.confidence);
        let bin = (confidence * CALIBRATION_BINS as f64) as usize;
        confidence_gaps[bin.min(CALIBRATION_BINS - 1)] += confidence - f64::from(is_right);
    }
    let total_gap: f64 = confidence_gaps.iter().map(|gap| gap.abs()).sum();
    Quality {
        accuracy: share(in_scope.iter().chain(&out_of_scope).copied()),
        in_scope_accuracy: share(in_scope.into_iter()),
        closed_set_accuracy: share(closed_set.into_iter()),
        out_of_scope_recall: share(out_of_scope.into_iter()),
        calibration_error: total_gap / cases.len() as f64,
    }
}

fn likeliest_in_scope(found: &Understanding) -> Option<&str> {
    if found.intent != OTHER {
        return Some(&found.intent);
    }
    let mut ranked = found.scores.iter().map(|score| score.intent.as_str());
    ranked.find(|&intent| intent != OTHER)
}

fn group_by<'a, 'text, K: Ord>(
    cases: &'a [Case<'text>],
    key: impl Fn(&'a Case<'text>) -> K,
) -> BTreeMap<K, Vec<&'a Case<'text>>> {
    let mut groups: BTreeMap<K, Vec<_>> = BTreeMap::new();
    for case in cases {
        groups.entry(key(case)).or_default().push(case);
    }
    groups
}

fn accuracy(group: &[&Case<'_>]) -> Option<f64> {
    share(group.iter().map(|case| case.is_right()))
}

fn by_tier(cases: &[Case<'_>]) -> BTreeMap<Tier, TierReport> {
    let mut reports = BTreeMap::new();
    for (tier, group) in group_by(cases, |case| case.outcome.last.tier) {
        let report = TierReport {
            share: group.len() as f64 / cases.len() as f64,
            accuracy: accuracy(&group),
            latency: Latency::of(group.iter().map(|case| case.outcome.total_time)),
        };
        reports.insert(tier, report);
    }
    reports
}

fn by_intent(cases: &[Case<'_>]) -> BTreeMap<String, IntentQuality> {
    let mut reports: BTreeMap<String, IntentQuality> = BTreeMap::new();
    for (intent, group) in group_by(cases, |case| case.expected) {
        let report = reports.entry(intent.to_owned()).or_default();
        report.rows = group.len();
        report.recall = accuracy(&group);
    }
    for (intent, group) in group_by(cases, Case::found) {
        let report = reports.entry(intent.to_owned()).or_default();
        report.precision = accuracy(&group);
    }
    reports
}

/// The commonest mistakes, commonest first.
fn confusions(cases: &[Case<'_>]) -> Vec<Confusion> {
    let mut confusions = Vec::new();
    for ((expected, found), group) in group_by(cases, |case| (case.expected, case.found())) {
        if expected != found {
            confusions.push(Confusion {
                expected: expected.to_owned(),
                found: found.to_owned(),
                rows: group.len(),
                example: group[0].text.chars().take(MAX_EXAMPLE_CHARS).collect(),
            });
        }
    }
    confusions.sort_by_key(|confusion| Reverse(confusion.rows));
    confusions.truncate(MAX_CONFUSIONS_SHOWN);
    confusions
}
