//! `signalbox eval intents`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use signalbox_protocol::understand::{OTHER, Tier, Understanding};
use signalbox_runtime::Progress;

use super::{Evaluator, Latency, Outcome, Said, labelled_rows, percent, share};
use crate::{IntentsConfig, Result, examples};

const CONFUSIONS_SHOWN: usize = 10;
const CALIBRATION_BINS: usize = 10;

#[derive(Deserialize)]
struct Row {
    text: String,
    #[serde(deserialize_with = "examples::label")]
    label: String,
    #[serde(default)]
    history: Vec<Said>,
}

/// How well the intents of a labelled file were found. Shares run from 0 to 1.
#[derive(Debug, Serialize)]
pub struct IntentReport {
    rows: usize,
    /// With every tier.
    #[serde(flatten)]
    funnel: Quality,
    /// With rules and the filter's model alone.
    filter_alone: Quality,
    /// The share of rows for which the filter called the sidecar.
    left_filter: Option<f64>,
    /// The same among the rows that have an intent.
    in_scope_left_filter: Option<f64>,
    /// The rows for which a later tier failed or was late.
    degraded: usize,
    /// Labels that name no intent, and were counted as `other`.
    unknown_labels: BTreeSet<String>,
    tiers: BTreeMap<Tier, TierReport>,
    intents: BTreeMap<String, IntentQuality>,
    confusions: Vec<Confusion>,
}

#[derive(Debug, Serialize)]
struct Quality {
    accuracy: Option<f64>,
    /// On rows that have an intent, where the verdict `other` is a mistake.
    in_scope_accuracy: Option<f64>,
    /// On the same rows, had the likeliest intent always been taken: the figure that papers report.
    closed_set_accuracy: Option<f64>,
    out_of_scope_recall: Option<f64>,
    /// The average gap between confidence and accuracy.
    calibration_error: f64,
}

#[derive(Debug, Serialize)]
struct TierReport {
    share: f64,
    accuracy: Option<f64>,
    #[serde(flatten)]
    latency: Latency,
}

#[derive(Debug, Serialize)]
struct IntentQuality {
    rows: usize,
    precision: Option<f64>,
    recall: Option<f64>,
}

#[derive(Debug, Serialize)]
struct Confusion {
    expected: String,
    found: String,
    rows: usize,
    example: String,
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
}

impl Evaluator<'_> {
    /// Classifies a file's rows of `text`, `label` and, optionally, `history`.
    pub async fn intents(&self, config: &IntentsConfig, file: &Path) -> Result<IntentReport> {
        let rows: Vec<Row> = labelled_rows(file, &["text", "label"])?;
        let (mut cases, mut unknown_labels) = (Vec::new(), BTreeSet::new());
        let progress = Progress::items("evaluating rows", rows.len());
        for row in &rows {
            progress.advance(1);
            let label = config.intent_of(&row.label);
            let known = self
                .refiner
                .intents
                .iter()
                .find(|intent| intent.eq_ignore_ascii_case(label));
            if known.is_none() {
                unknown_labels.insert(label.to_owned());
            }
            let outcome = self.run(&row.text, &row.history).await;
            cases.push(Case {
                text: &row.text,
                expected: known.map_or(OTHER, String::as_str),
                outcome,
            });
        }
        Ok(IntentReport {
            rows: cases.len(),
            funnel: Quality::of(&cases, |outcome| &outcome.last),
            filter_alone: Quality::of(&cases, |outcome| &outcome.filter),
            left_filter: share(cases.iter().map(|case| case.outcome.filter.wants_sidecar)),
            in_scope_left_filter: share(
                cases
                    .iter()
                    .filter(|case| case.expected != OTHER)
                    .map(|case| case.outcome.filter.wants_sidecar),
            ),
            degraded: cases.iter().filter(|case| case.outcome.is_degraded).count(),
            unknown_labels,
            tiers: tiers(&cases),
            intents: intents(&cases),
            confusions: confusions(&cases),
        })
    }
}

impl Quality {
    fn of(cases: &[Case<'_>], stage: impl Fn(&Outcome) -> &Understanding) -> Self {
        let verdicts = || {
            cases
                .iter()
                .map(|case| (case.expected, stage(&case.outcome)))
        };
        let in_scope = || verdicts().filter(|(expected, _)| *expected != OTHER);
        let is_right = |(expected, found): (&str, &Understanding)| expected == found.intent;
        let is_likeliest = |(expected, found): (&str, &Understanding)| {
            let mut ranked = [&found.intent]
                .into_iter()
                .chain(found.scores.iter().map(|score| &score.intent));
            ranked
                .find(|intent| *intent != OTHER)
                .is_some_and(|intent| intent == expected)
        };
        let mut gaps = [0.0; CALIBRATION_BINS];
        for verdict in verdicts() {
            let confidence = f64::from(verdict.1.confidence);
            let bin = ((confidence * CALIBRATION_BINS as f64) as usize).min(CALIBRATION_BINS - 1);
            gaps[bin] += confidence - f64::from(is_right(verdict));
        }
        Self {
            accuracy: share(verdicts().map(is_right)),
            in_scope_accuracy: share(in_scope().map(is_right)),
            closed_set_accuracy: share(in_scope().map(is_likeliest)),
            out_of_scope_recall: share(
                verdicts()
                    .filter(|(expected, _)| *expected == OTHER)
                    .map(is_right),
            ),
            calibration_error: gaps.iter().map(|gap| gap.abs()).sum::<f64>() / cases.len() as f64,
        }
    }
}

fn grouped<'a, 'text, K: Ord>(
    cases: &'a [Case<'text>],
    key: impl Fn(&'a Case<'text>) -> K,
) -> BTreeMap<K, Vec<&'a Case<'text>>> {
    let mut groups: BTreeMap<K, Vec<_>> = BTreeMap::new();
    cases
        .iter()
        .for_each(|case| groups.entry(key(case)).or_default().push(case));
    groups
}

fn accuracy(group: &[&Case<'_>]) -> Option<f64> {
    share(group.iter().map(|case| case.is_right()))
}

fn tiers(cases: &[Case<'_>]) -> BTreeMap<Tier, TierReport> {
    let report = |group: Vec<&Case<'_>>| TierReport {
        share: group.len() as f64 / cases.len() as f64,
        accuracy: accuracy(&group),
        latency: Latency::of(group.iter().map(|case| case.outcome.total_time)),
    };
    grouped(cases, |case| case.outcome.last.tier)
        .into_iter()
        .map(|(tier, group)| (tier, report(group)))
        .collect()
}

fn intents(cases: &[Case<'_>]) -> BTreeMap<String, IntentQuality> {
    let (expected, found) = (
        grouped(cases, |case| case.expected),
        grouped(cases, Case::found),
    );
    let quality = |intent: &str| IntentQuality {
        rows: expected.get(intent).map_or(0, Vec::len),
        precision: found.get(intent).and_then(|group| accuracy(group)),
        recall: expected.get(intent).and_then(|group| accuracy(group)),
    };
    expected
        .keys()
        .chain(found.keys())
        .map(|&intent| (intent.to_owned(), quality(intent)))
        .collect()
}

fn confusions(cases: &[Case<'_>]) -> Vec<Confusion> {
    let mut groups: Vec<_> = grouped(cases, |case| (case.expected, case.found()))
        .into_values()
        .collect();
    groups.retain(|group| !group[0].is_right());
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let confusion = |group: &Vec<&Case<'_>>| Confusion {
        expected: group[0].expected.to_owned(),
        found: group[0].found().to_owned(),
        rows: group.len(),
        example: group[0].text.chars().take(80).collect(),
    };
    groups
        .iter()
        .take(CONFUSIONS_SHOWN)
        .map(confusion)
        .collect()
}

impl fmt::Display for IntentReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self
            .intents
            .keys()
            .map(|name| name.chars().count())
            .max()
            .unwrap_or(0)
            .max("intent".len());
        writeln!(
            f,
            "{:width$}  {:>6}  {:>9}  {:>6}",
            "intent", "rows", "precision", "recall"
        )?;
        for (name, it) in &self.intents {
            writeln!(
                f,
                "{name:width$}  {:>6}  {:>9}  {:>6}",
                it.rows,
                percent(it.precision),
                percent(it.recall)
            )?;
        }
        if !self.confusions.is_empty() {
            writeln!(f, "\ncommonest confusions")?;
        }
        for Confusion {
            expected,
            found,
            rows,
            example,
        } in &self.confusions
        {
            writeln!(f, "{rows:>5}  {expected} -> {found}, as in {example:?}")?;
        }
        writeln!(f, "\ntier      share  accuracy  latency")?;
        for (tier, it) in &self.tiers {
            writeln!(
                f,
                "{:7}  {:>6}  {:>8}  {}",
                tier.as_str(),
                percent(Some(it.share)),
                percent(it.accuracy),
                it.latency
            )?;
        }
        writeln!(
            f,
            "\n{:12}  accuracy  in scope  closed set  out-of-scope recall",
            format!("{} rows", self.rows)
        )?;
        for (name, it) in [
            ("all tiers", &self.funnel),
            ("filter alone", &self.filter_alone),
        ] {
            let [all, in_scope, closed, recall] = [
                it.accuracy,
                it.in_scope_accuracy,
                it.closed_set_accuracy,
                it.out_of_scope_recall,
            ]
            .map(percent);
            writeln!(
                f,
                "{name:12}  {all:>8}  {in_scope:>8}  {closed:>10}  {recall:>19}"
            )?;
        }
        if !self.unknown_labels.is_empty() {
            let labels = Vec::from_iter(self.unknown_labels.iter().map(String::as_str)).join(", ");
            writeln!(
                f,
                "labels that name no intent, counted as `other`: {labels}"
            )?;
        }
        if self.degraded > 0 {
            writeln!(
                f,
                "a later tier failed or was late for {} rows",
                self.degraded
            )?;
        }
        Ok(())
    }
}
