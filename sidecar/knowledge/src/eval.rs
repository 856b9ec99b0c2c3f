//! Measures a version against relevance judgments, and fits the fusion weight to them.

mod fit;
mod judgments;
mod quality;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use serde::Serialize;
use signalbox_runtime::Progress;
use signalbox_search::{Method, Scored, Weight};

pub use self::fit::Fit;
use self::fit::Trial;
use self::judgments::JudgedQuery;
pub use self::judgments::Judgments;
pub use self::quality::Quality;
use crate::error::{Error, Result};
use crate::query::{Query, RetrievalOptions};
use crate::snapshot::Snapshot;

/// How many chunks are ranked to find the first ten documents.
const DEPTH: usize = 30;
const BM25: &str = "bm25";
const BASELINES: [(&str, Weight); 4] = [
    (BM25, Weight::Fixed(1.0)),
    ("dense", Weight::Fixed(0.0)),
    ("even", Weight::Fixed(0.5)),
    ("rrf", Weight::Named(Method::Rrf)),
];

/// How well a version answers judged queries.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Evaluation {
    /// The version.
    pub version: String,
    /// How many queries were judged.
    pub queries: usize,
    /// The quality under the given options.
    #[serde(flatten)]
    pub quality: Quality,
    /// The share of queries for which a route would inject any passage.
    pub answered: f32,
    /// The mean time of a search, with the query's embedding.
    pub milliseconds: f32,
    /// The quality of each plainer method, in one pass.
    pub baselines: BTreeMap<&'static str, Quality>,
    /// The fitted weight, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fit: Option<Fit>,
}

impl Snapshot {
    /// Searches for every judged query. `options.k` is not used.
    pub fn evaluate(
        &self,
        judgments: &Judgments,
        options: &RetrievalOptions,
        fit: bool,
    ) -> Result<Evaluation> {
        if fit && judgments.queries.len() < fit::MIN_QUERIES {
            return Err(Error::Invalid(format!(
                "fitting needs at least {} judged queries",
                fit::MIN_QUERIES
            )));
        }
        let mut evaluator = Evaluator::new(self, options, fit);
        let progress = Progress::items("evaluating queries", judgments.queries.len());
        for judged in &judgments.queries {
            progress.advance(1);
            evaluator.add(judged)?;
        }
        Ok(evaluator.finish())
    }
}

/// Collects the results of one query after another.
struct Evaluator<'a> {
    snapshot: &'a Snapshot,
    options: RetrievalOptions,
    served: Vec<Quality>,
    answered: usize,
    seconds: f32,
    baselines: BTreeMap<&'static str, Trial>,
    /// Empty unless a weight is being fitted.
    trials: Vec<Trial>,
}

impl<'a> Evaluator<'a> {
    fn new(snapshot: &'a Snapshot, options: &RetrievalOptions, fit: bool) -> Self {
        let present_weight = options.weight.unwrap_or(snapshot.models.weight);
        Self {
            snapshot,
            options: RetrievalOptions {
                k: DEPTH,
                ..options.clone()
            },
            served: Vec::new(),
            answered: 0,
            seconds: 0.0,
            baselines: BASELINES
                .map(|(name, weight)| (name, Trial::new(weight)))
                .into(),
            trials: if fit {
                fit::grid(present_weight)
            } else {
                Vec::new()
            },
        }
    }

    fn add(&mut self, judged: &JudgedQuery) -> Result<()> {
        let query = Query {
            tenant: judged.tenant.as_deref(),
            ..Query::new(&judged.text, &self.options)
        };
        let start = Instant::now();
        let vector = self.snapshot.models.embedder.embed_query(query.text)?;
        let hits = self
            .snapshot
            .top_hits(&query, Some(vector.clone()), DEPTH)?;
        self.seconds += start.elapsed().as_secs_f32();
        if hits
            .iter()
            .any(|hit| hit.relevance >= self.options.min_relevance)
        {
            self.answered += 1;
        }
        let served = hits.iter().map(|hit| hit.doc_id.as_str());
        self.served.push(Quality::of(served, &judged.gains));

        // Every weight ranks the same candidates, so they are found and looked up once.
        let candidates = self.snapshot.candidates(&query, &vector)?;
        let doc_ids = self.doc_ids(&candidates.rank(&self.baselines[BM25].weight))?;
        for (&name, trial) in &mut self.baselines {
            let mut ranked = candidates.rank(&trial.weight);
            // BM25 alone gets no credit for rows that only their vectors found.
            if name == BM25 {
                ranked.retain(|(_, scored)| scored.bm25 > 0.0);
            }
            trial.qualities.push(measure(&ranked, &doc_ids, judged));
        }
        for trial in &mut self.trials {
            let ranked = candidates.rank(&trial.weight);
            trial.qualities.push(measure(&ranked, &doc_ids, judged));
        }
        Ok(())
    }

    fn doc_ids(&self, ranked: &[(u32, Scored)]) -> Result<HashMap<u32, String>> {
        let version = &self.snapshot.version;
        let mut doc_ids = HashMap::new();
        for &(row, _) in ranked {
            let document = version.document(version.chunk(row)?.document_number)?;
            doc_ids.insert(row, document.key.id);
        }
        Ok(doc_ids)
    }

    fn finish(self) -> Evaluation {
        let queries = self.served.len();
        let baselines = self.baselines.iter();
        Evaluation {
            version: self.snapshot.version().to_owned(),
            queries,
            quality: Quality::mean(&self.served),
            answered: self.answered as f32 / queries as f32,
            milliseconds: 1000.0 * self.seconds / queries as f32,
            baselines: baselines
                .map(|(&name, trial)| (name, Quality::mean(&trial.qualities)))
                .collect(),
            fit: (!self.trials.is_empty()).then(|| fit::choose(&self.trials)),
        }
    }
}

fn measure(
    ranked: &[(u32, Scored)],
    doc_ids: &HashMap<u32, String>,
    judged: &JudgedQuery,
) -> Quality {
    let ranking = ranked
        .iter()
        .take(DEPTH)
        .map(|(row, _)| doc_ids[row].as_str());
    Quality::of(ranking, &judged.gains)
}
