//! Turns a tenant and a metadata filter into the rows that a search may return.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use moka::sync::Cache;
use signalbox_ingest::{Digest, Values, digest};
use signalbox_search::RowSet;

use crate::version::{Facet, Version};

const CACHE_BYTES: u64 = 32 << 20;
const ENTRY_OVERHEAD_BYTES: u32 = 256;

/// Caches the row sets of one version.
pub struct RowFilter {
    cache: Cache<Digest, Arc<RowSet>>,
}

impl RowFilter {
    pub fn new() -> Self {
        let cache = Cache::builder()
            .weigher(|_, rows: &Arc<RowSet>| rows.as_bytes().len() as u32 + ENTRY_OVERHEAD_BYTES)
            .max_capacity(CACHE_BYTES)
            .build();
        Self { cache }
    }

    /// The rows that pass the filter and that the tenant may see, or `None` if nothing restricts
    /// them.
    pub fn allowed(
        &self,
        version: &Version,
        tenant: Option<&str>,
        filter: &BTreeMap<String, Values>,
    ) -> Option<Arc<RowSet>> {
        // Shared documents have no owner.
        let owners = version.summary().multi_tenant.then_some([None, tenant]);
        if owners.is_none() && filter.is_empty() {
            return None;
        }
        let key = digest(&(owners, filter));
        Some(
            self.cache
                .get_with(key, || Arc::new(select_rows(version, owners, filter))),
        )
    }
}

fn select_rows(
    version: &Version,
    owners: Option<[Option<&str>; 2]>,
    filter: &BTreeMap<String, Values>,
) -> RowSet {
    let by_field = filter.iter().map(|(name, values)| {
        let facets: BTreeSet<_> = values
            .0
            .iter()
            .map(|value| Facet::field(name, value))
            .collect();
        rows_with_any(version, facets)
    });
    let by_owner = owners.map(|owners| rows_with_any(version, owners.map(Facet::Owner)));
    by_field
        .chain(by_owner)
        .reduce(|a, b| a.intersection(&b))
        .unwrap_or_else(|| rows_with_any(version, []))
}

fn rows_with_any<'a>(version: &Version, facets: impl IntoIterator<Item = Facet<'a>>) -> RowSet {
    let rows = facets
        .into_iter()
        .flat_map(|facet| version.facets.rows(facet));
    RowSet::of(version.summary().chunks, rows)
}
