//! Which rows have a tenant, a metadata value or an id.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use signalbox_ingest::{Digest, DocKey, digest};

/// The field by which a filter names documents.
pub const DOC_ID_FIELD: &str = "doc_id";

/// Something that rows are looked up by. Its hash is stored, so the variants must keep their order.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Facet<'a> {
    /// The rows that belong to a tenant, or to none.
    Owner(Option<&'a str>),
    Field {
        name: String,
        value: String,
    },
    Chunk(u64),
    /// Gives the document's number, not its rows.
    Document(&'a DocKey),
}

impl Facet<'_> {
    /// Letter case matters only in an id.
    pub fn field(name: &str, value: &str) -> Self {
        let name = name.to_lowercase();
        let value = if name == DOC_ID_FIELD {
            value.to_owned()
        } else {
            value.to_lowercase()
        };
        Self::Field { name, value }
    }
}

/// Consecutive rows that have one facet. Its size is fixed, however long the facet's value is.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Run {
    facet: Digest,
    start: u32,
    end: u32,
}

/// Runs of rows, sorted by the hash of their facet.
#[derive(Default, Serialize, Deserialize)]
pub struct Facets {
    runs: Vec<Run>,
}

impl Facets {
    pub fn add(&mut self, facet: Facet, rows: Range<u32>) {
        self.runs.push(Run {
            facet: digest(&facet),
            start: rows.start,
            end: rows.end,
        });
    }

    /// Sorts the runs and joins those that touch. Lookups work only after this.
    pub fn finish(&mut self) {
        self.runs.sort_unstable();
        self.runs.dedup_by(|next, run| {
            let touches = next.facet == run.facet && next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
    }

    pub fn rows(&self, facet: Facet) -> impl Iterator<Item = u32> + use<'_> {
        let wanted = digest(&facet);
        let first = self.runs.partition_point(|run| run.facet < wanted);
        self.runs[first..]
            .iter()
            .take_while(move |run| run.facet == wanted)
            .flat_map(|run| run.start..run.end)
    }
}
