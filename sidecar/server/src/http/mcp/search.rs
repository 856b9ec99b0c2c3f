//! A knowledge base as an MCP tool.

use serde::Deserialize;
use serde_json::{Value, json};
use signalbox_knowledge::{Hit, KnowledgeBase, Query, RetrievalOptions};
use signalbox_tools::Status;

use crate::http::principal::Principal;
use crate::sidecar::Sidecar;

const DEFAULT_PASSAGES: usize = 5;
const MAX_PASSAGES: usize = 20;

/// The tool that searches one knowledge base.
pub struct SearchTool<'a> {
    pub name: String,
    base_name: &'a str,
    base: &'a KnowledgeBase,
}

/// The arguments of a call.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    query: String,
    k: Option<usize>,
}

struct Failure {
    status: Status,
    message: String,
}

impl Failure {
    fn new(status: Status, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }
}

impl<'a> SearchTool<'a> {
    /// One for each knowledge base that `principal` may search, unless a configured tool already
    /// has its name.
    pub fn granted_to(principal: &'a Principal) -> impl Iterator<Item = Self> {
        let generation = &principal.generation;
        generation
            .knowledge
            .iter()
            .filter(|(base_name, _)| principal.grants().knowledge(base_name).is_ok())
            .map(|(base_name, base)| Self {
                name: format!("search_{base_name}"),
                base_name,
                base,
            })
            .filter(|tool| generation.project.tools.get(&tool.name).is_none())
    }

    pub fn description(&self) -> String {
        let name = self.base_name;
        format!("Find the passages of the knowledge base `{name}` that bear on a query.")
    }

    /// The result, in the shape that the executor gives other tools' results.
    pub async fn call(&self, sidecar: &Sidecar, principal: &Principal, arguments: Value) -> Value {
        match self.search(sidecar, principal, arguments).await {
            Ok(data) => json!({"status": Status::Ok, "data": data}),
            Err(failure) => json!({"status": failure.status, "data": {"error": failure.message}}),
        }
    }

    async fn search(
        &self,
        sidecar: &Sidecar,
        principal: &Principal,
        arguments: Value,
    ) -> Result<Value, Failure> {
        let Search { query, k } = serde_json::from_value(arguments)
            .map_err(|error| Failure::new(Status::InvalidArguments, error))?;
        let k = k.unwrap_or(DEFAULT_PASSAGES);
        if !(1..=MAX_PASSAGES).contains(&k) {
            let message = format!("`k` is {k}; expected 1 to {MAX_PASSAGES}.");
            return Err(Failure::new(Status::InvalidArguments, message));
        }

        let snapshot = self.base.current();
        let tenant = principal.caller.tenant.clone();
        let version = snapshot.version().to_owned();
        let search = sidecar.compute(move || {
            let options = RetrievalOptions {
                k,
                ..RetrievalOptions::default()
            };
            let query = Query {
                tenant: tenant.as_deref(),
                ..Query::new(&query, &options)
            };
            snapshot.passages(&query)
        });
        match search.await {
            Ok(Ok(hits)) => {
                let hits: Value = hits.iter().map(describe_hit).collect();
                Ok(json!({"version": version, "hits": hits}))
            }
            Ok(Err(error)) => {
                tracing::error!("a search over MCP failed: {error}");
                let message = "The knowledge base cannot be searched.";
                Err(Failure::new(Status::Unavailable, message))
            }
            Err(refusal) => Err(Failure::new(Status::Overloaded, refusal.message)),
        }
    }
}

pub fn input_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "A question or keywords"},
            "k": {
                "type": "integer",
                "minimum": 1,
                "maximum": MAX_PASSAGES,
                "default": DEFAULT_PASSAGES,
            },
        },
        "required": ["query"],
    })
}

fn describe_hit(hit: &Hit) -> Value {
    json!({"doc_id": hit.doc_id, "chunk_id": hit.chunk_id, "score": hit.score, "text": hit.text})
}
