//! Which rows have a tenant, a metadata value or an id.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::DocKey;
use crate::document::{Digest, digest};

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Facet<'a> {
    /// The rows that belong to a tenant, or to none.
    Owner(Option<&'a str>),
    Field(String, String),
    Chunk(u64),
    /// Not rows, but the document's number.
    Document(&'a DocKey),
}

impl Facet<'_> {
    /// Letter case matters only in an id.
    pub fn field(name: &str, value: &str) -> Self {
        let name = name.to_lowercase();
        let value = if name == "doc_id" {
            value.to_owned()
        } else {
            value.to_lowercase()
        };
        Self::Field(name, value)
    }
}

/// Runs of rows, sorted by the hash of their facet. An entry's size is fixed, however long or
/// unique the values are.
#[derive(Default, Serialize, Deserialize)]
pub struct Facets(Vec<(Digest, u32, u32)>);

impl Facets {
    pub fn add(&mut self, facet: Facet, rows: Range<u32>) {
        self.0.push((digest(&facet), rows.start, rows.end));
    }

    /// Sorts the runs and joins those that touch.
    pub fn seal(&mut self) {
        self.0.sort_unstable();
        self.0.dedup_by(|next, run| {
            let touches = next.0 == run.0 && next.1 <= run.2;
            if touches {
                run.2 = run.2.max(next.2);
            }
            touches
        });
    }

    pub fn rows(&self, facet: Facet) -> impl Iterator<Item = u32> + use<'_> {
        let wanted = digest(&facet);
        let runs = &self.0[self.0.partition_point(|run| run.0 < wanted)..];
        runs.iter()
            .take_while(move |run| run.0 == wanted)
            .flat_map(|run| run.1..run.2)
    }
}
