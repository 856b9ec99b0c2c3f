//! The report of `signalbox eval intents`, as JSON and as text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use signalbox_protocol::understand::Tier;

use crate::eval::stats::{Latency, percent};

/// How well the intents of a labelled file were found. Shares run from 0 to 1.
#[derive(Debug, Serialize)]
pub struct IntentReport {
    pub(super) rows: usize,
    /// With every tier.
    #[serde(flatten)]
    pub(super) all_tiers: Quality,
    /// With rules and the filter's model alone.
    pub(super) filter_alone: Quality,
    /// The share of rows for which the filter called the sidecar.
    pub(super) left_filter: Option<f64>,
    /// The same among the rows that have an intent.
    pub(super) in_scope_left_filter: Option<f64>,
    /// The rows for which a later tier failed or was late.
    pub(super) degraded: usize,
    /// Labels that name no intent, and were counted as `other`.
    pub(super) unknown_labels: BTreeSet<String>,
    pub(super) tiers: BTreeMap<Tier, TierReport>,
    pub(super) intents: BTreeMap<String, IntentQuality>,
    pub(super) confusions: Vec<Confusion>,
}

#[derive(Debug, Serialize)]
pub(super) struct Quality {
    pub accuracy: Option<f64>,
    /// On rows that have an intent, where `other` is a mistake.
    pub in_scope_accuracy: Option<f64>,
    /// On the same rows, had the likeliest intent always been taken: the figure that papers report.
    pub closed_set_accuracy: Option<f64>,
    pub out_of_scope_recall: Option<f64>,
    /// The average gap between confidence and accuracy.
    pub calibration_error: f64,
}

#[derive(Debug, Serialize)]
pub(super) struct TierReport {
    pub share: f64,
    pub accuracy: Option<f64>,
    #[serde(flatten)]
    pub latency: Latency,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct IntentQuality {
    pub rows: usize,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(super) struct Confusion {
    pub expected: String,
    pub found: String,
    pub rows: usize,
    pub example: String,
}

impl fmt::Display for IntentReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_intents(f)?;
        self.write_confusions(f)?;
        self.write_tiers(f)?;
        self.write_totals(f)?;
        self.write_notes(f)
    }
}

impl IntentReport {
    fn write_intents(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = "intent";
        let name_widths = self.intents.keys().map(|name| name.chars().count());
        let width = name_widths.fold(heading.len(), usize::max);
        writeln!(f, "{heading:width$}    rows  precision  recall")?;
        for (name, quality) in &self.intents {
            let rows = quality.rows;
            let precision = percent(quality.precision);
            let recall = percent(quality.recall);
            writeln!(f, "{name:width$}  {rows:>6}  {precision:>9}  {recall:>6}")?;
        }
        Ok(())
    }

    fn write_confusions(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.confusions.is_empty() {
            writeln!(f, "\ncommonest confusions")?;
        }
        for confusion in &self.confusions {
            writeln!(
                f,
                "{:>5}  {} -> {}, as in {:?}",
                confusion.rows, confusion.expected, confusion.found, confusion.example
            )?;
        }
        Ok(())
    }

    fn write_tiers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\ntier      share  accuracy  latency")?;
        for (tier, report) in &self.tiers {
            let name = tier.as_str();
            let share = percent(Some(report.share));
            let accuracy = percent(report.accuracy);
            writeln!(f, "{name:7}  {share:>6}  {accuracy:>8}  {}", report.latency)?;
        }
        Ok(())
    }

    fn write_totals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = format!("{} rows", self.rows);
        writeln!(
            f,
            "\n{rows:12}  accuracy  in scope  closed set  out-of-scope recall"
        )?;
        self.all_tiers.write_row("all tiers", f)?;
        self.filter_alone.write_row("filter alone", f)
    }

    fn write_notes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.unknown_labels.is_empty() {
            let labels: Vec<&str> = self.unknown_labels.iter().map(String::as_str).collect();
            let labels = labels.join(", ");
            writeln!(
                f,
                "labels that name no intent, counted as `other`: {labels}"
            )?;
        }
        let degraded = self.degraded;
        if degraded > 0 {
            writeln!(f, "a later tier failed or was late for {degraded} rows")?;
        }
        Ok(())
    }
}

impl Quality {
    fn write_row(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{name:12}  {:>8}  {:>8}  {:>10}  {:>19}",
            percent(self.accuracy),
            percent(self.in_scope_accuracy),
            percent(self.closed_set_accuracy),
            percent(self.out_of_scope_recall),
        )
    }
}
