//! Measures a version against judgments in BEIR's layout, and fits the fusion weight to them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use signalbox_files::{FileError, Row, read_rows};
use signalbox_runtime::Progress;
use signalbox_search::{Adaptive, Method, Weight};

use crate::{Error, Query, Result, RetrievalOptions, Snapshot, Values};

/// How many chunks are ranked to find the first ten documents.
const DEPTH: usize = 30;
const FOLDS: usize = 5;

/// Queries, each with the documents that answer it.
#[derive(Debug, Clone)]
pub struct Judgments(Vec<Judged>);

#[derive(Debug, Clone)]
struct Judged {
    text: String,
    tenant: Option<String>,
    gains: HashMap<String, f32>,
}

#[derive(Deserialize)]
struct QueryRow {
    #[serde(rename = "_id", alias = "id")]
    id: Values,
    text: String,
    tenant: Option<String>,
}

#[derive(Deserialize)]
struct JudgmentRow {
    #[serde(rename = "query-id")]
    query: Values,
    #[serde(rename = "corpus-id")]
    document: Values,
    score: Option<Values>,
}

impl Judgments {
    /// Reads rows of `_id` and `text`, and rows of `query-id`, `corpus-id` and `score`. Unjudged
    /// queries are left out.
    pub fn read(queries: &Path, qrels: &Path) -> Result<Self> {
        let (mut judged, mut positions) = (Vec::new(), HashMap::new());
        for Row {
            line,
            value: QueryRow { id, text, tenant },
        } in read_rows(queries, &["text"])?
        {
            if positions.insert(id.0.concat(), judged.len()).is_some() {
                return Err(FileError::at(
                    queries,
                    line,
                    format!("the id `{}` is used twice", id.0.concat()),
                )
                .into());
            }
            judged.push(Judged {
                text,
                tenant: tenant.filter(|tenant| !tenant.is_empty()),
                gains: HashMap::new(),
            });
        }
        for Row {
            line,
            value:
                JudgmentRow {
                    query,
                    document,
                    score,
                },
        } in read_rows(qrels, &["query-id", "corpus-id"])?
        {
            let fault = |cause: String| FileError::at(qrels, line, cause);
            let (query, score) = (
                query.0.concat(),
                score.map_or_else(|| "1".to_owned(), |score| score.0.concat()),
            );
            let position = positions
                .get(&query)
                .ok_or_else(|| fault(format!("no query has the id `{query}`")))?;
            let gain = score.parse::<f32>().ok().filter(|gain| gain.is_finite());
            let gain = gain.ok_or_else(|| fault(format!("the score `{score}` is not a number")))?;
            if gain > 0.0 {
                judged[*position].gains.insert(document.0.concat(), gain);
            }
        }
        judged.retain(|query| !query.gains.is_empty());
        if judged.is_empty() {
            Err(FileError::new(qrels, "no query has a relevant document").into())
        } else {
            Ok(Self(judged))
        }
    }
}

/// Means over queries, with documents ranked by their best chunk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Quality {
    /// Normalised discounted cumulative gain of the first ten.
    pub ndcg_at_10: f32,
    /// The share of relevant documents in the first five.
    pub recall_at_5: f32,
    /// The share of relevant documents in the first ten.
    pub recall_at_10: f32,
    /// One over the rank of the first relevant document, within ten.
    pub mrr_at_10: f32,
}

impl Quality {
    fn of<'a>(ranking: impl Iterator<Item = &'a str>, gains: &HashMap<String, f32>) -> Self {
        let mut seen = HashSet::new();
        let found: Vec<f32> = ranking
            .filter(|&id| seen.insert(id))
            .take(10)
            .map(|id| gains.get(id).copied().unwrap_or(0.0))
            .collect();
        let mut ideal: Vec<f32> = gains.values().copied().collect();
        ideal.sort_by(|a, b| b.total_cmp(a));
        let discounted = |gains: &[f32]| {
            (2u8..12)
                .zip(gains)
                .map(|(rank, gain)| gain / f32::from(rank).log2())
                .sum::<f32>()
        };
        let recall = |depth| {
            found.iter().take(depth).filter(|&&gain| gain > 0.0).count() as f32 / gains.len() as f32
        };
        Self {
            ndcg_at_10: discounted(&found) / discounted(&ideal),
            recall_at_5: recall(5),
            recall_at_10: recall(10),
            mrr_at_10: found
                .iter()
                .position(|&gain| gain > 0.0)
                .map_or(0.0, |at| 1.0 / (at + 1) as f32),
        }
    }

    fn mean(all: &[Self]) -> Self {
        let mean = |part: fn(&Self) -> f32| all.iter().map(part).sum::<f32>() / all.len() as f32;
        Self {
            ndcg_at_10: mean(|one| one.ndcg_at_10),
            recall_at_5: mean(|one| one.recall_at_5),
            recall_at_10: mean(|one| one.recall_at_10),
            mrr_at_10: mean(|one| one.mrr_at_10),
        }
    }
}

/// The weight that suits a set of judgments best.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Fit {
    /// The value for the config's `weight`.
    pub weight: Weight,
    /// What fitting achieves on queries that it has not seen, by five-fold cross-validation.
    pub held_out_ndcg_at_10: f32,
    /// What the present weight achieves. Keep that weight unless the fit beats it.
    pub present_ndcg_at_10: f32,
}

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
        let queries = judgments.0.len();
        if fit && queries < 2 * FOLDS {
            return Err(Error::Invalid(format!(
                "fitting needs at least {} judged queries",
                2 * FOLDS
            )));
        }
        let baselines = [
            ("bm25", Weight::Fixed(1.0)),
            ("dense", Weight::Fixed(0.0)),
            ("even", Weight::Fixed(0.5)),
            ("rrf", Weight::Named(Method::Rrf)),
        ];
        let trials = if fit {
            trials(options.weight.unwrap_or(self.engine.weight))
        } else {
            Vec::new()
        };
        let weights: Vec<Weight> = baselines
            .iter()
            .map(|&(_, weight)| weight)
            .chain(trials.iter().copied())
            .collect();
        let options = RetrievalOptions {
            k: DEPTH,
            ..options.clone()
        };
        let (mut served, mut by_weight) = (Vec::new(), vec![Vec::new(); weights.len()]);
        let (mut seconds, mut answered) = (0.0, 0);
        let progress = Progress::items("evaluating queries", judgments.0.len());
        for judged in &judgments.0 {
            progress.advance(1);
            let (query, start) = (
                Query {
                    tenant: judged.tenant.as_deref(),
                    ..Query::new(&judged.text, &options)
                },
                Instant::now(),
            );
            let vector = self.engine.embedder.embed_query(query.text)?;
            let hits = self.hits(&query, Some(vector.clone()), DEPTH)?;
            seconds += start.elapsed().as_secs_f32();
            answered += usize::from(
                hits.iter()
                    .any(|hit| hit.relevance >= options.min_relevance),
            );
            served.push(Quality::of(
                hits.iter().map(|hit| hit.doc_id.as_str()),
                &judged.gains,
            ));

            let candidates = self.candidates(&query, &vector)?;
            let doc_id = |(row, _)| {
                Ok((
                    row,
                    self.version.document(self.version.chunk(row)?.0)?.key.id,
                ))
            };
            let doc_ids = candidates
                .rank(&weights[0])
                .into_iter()
                .map(doc_id)
                .collect::<Result<HashMap<u32, String>>>()?;
            for (position, (weight, qualities)) in weights.iter().zip(&mut by_weight).enumerate() {
                let mut ranked = candidates.rank(weight);
                // The first baseline is BM25 alone, so it gets no credit for rows that only their
                // vectors found.
                ranked.retain(|(_, scored)| position > 0 || scored.bm25 > 0.0);
                qualities.push(Quality::of(
                    ranked
                        .iter()
                        .take(DEPTH)
                        .map(|(row, _)| doc_ids[row].as_str()),
                    &judged.gains,
                ));
            }
        }
        Ok(Evaluation {
            version: self.version().to_owned(),
            queries,
            quality: Quality::mean(&served),
            answered: answered as f32 / queries as f32,
            milliseconds: 1000.0 * seconds / queries as f32,
            baselines: baselines
                .iter()
                .zip(&by_weight)
                .map(|(&(name, _), all)| (name, Quality::mean(all)))
                .collect(),
            fit: fit.then(|| best_of(&trials, &by_weight[baselines.len()..])),
        })
    }
}

/// The present weight comes first, and so wins ties.
fn trials(present: Weight) -> Vec<Weight> {
    let mut trials = vec![present, Weight::Named(Method::Rrf)];
    trials.extend((0..=10u8).map(|tenths| Weight::Fixed(f32::from(tenths) / 10.0)));
    for base in [0.05, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65] {
        for (term_density, clarity) in [(0.4, 0.0), (0.2, 0.2), (0.4, 0.2), (0.8, 0.2), (0.2, 0.4)]
        {
            trials.push(Weight::Adaptive(Adaptive {
                base,
                term_density,
                clarity,
                ..Adaptive::default()
            }));
        }
    }
    trials
}

/// `qualities` holds each trial's result on each query.
fn best_of(trials: &[Weight], qualities: &[Vec<Quality>]) -> Fit {
    let total = |trial: usize, counts: &dyn Fn(usize) -> bool| -> f32 {
        qualities[trial]
            .iter()
            .enumerate()
            .filter(|&(query, _)| counts(query))
            .map(|(_, one)| one.ndcg_at_10)
            .sum()
    };
    let best = |counts: &dyn Fn(usize) -> bool| {
        (0..trials.len())
            .rev()
            .max_by(|&a, &b| total(a, counts).total_cmp(&total(b, counts)))
            .unwrap_or(0)
    };
    let held_out = |fold| {
        total(best(&|query| query % FOLDS != fold), &|query| {
            query % FOLDS == fold
        })
    };
    Fit {
        weight: trials[best(&|_| true)],
        held_out_ndcg_at_10: (0..FOLDS).map(held_out).sum::<f32>() / qualities[0].len() as f32,
        present_ndcg_at_10: Quality::mean(&qualities[0]).ndcg_at_10,
    }
}
