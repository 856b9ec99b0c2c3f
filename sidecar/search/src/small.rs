use crate::error::Result;
use crate::fusion::Scored;
use crate::hybrid::{HybridIndex, Probe};
use crate::row_set::RowSet;
use crate::weight::Weight;

/// A hybrid index in memory, over texts with the caller's own ids. An id may have several texts,
/// each ranked alone.
pub struct SmallIndex<Id> {
    ids: Vec<Id>,
    index: HybridIndex,
}

impl<Id> SmallIndex<Id> {
    /// Indexes texts, each with its id and its vector.
    pub fn new(
        dimensions: usize,
        entries: impl IntoIterator<Item = (Id, String, Vec<f32>)>,
    ) -> Result<Self> {
        let entries: Vec<_> = entries.into_iter().collect();
        let rows = entries
            .iter()
            .map(|(_, text, vector)| (text.as_str(), vector.as_slice()));
        let index = HybridIndex::in_memory(dimensions, rows)?;
        let ids = entries.into_iter().map(|(id, ..)| id).collect();
        Ok(Self { ids, index })
    }

    /// The `probe.k` best texts among those whose id is allowed, best first.
    pub fn search(&self, probe: Probe, allow: impl Fn(&Id) -> bool) -> Result<Vec<(&Id, Scored)>> {
        let rows = self.ids.len();
        let allowed_rows = (0..rows as u32).filter(|&row| allow(self.id(row)));
        let allowed = RowSet::of(rows, allowed_rows);
        let probe = Probe {
            allowed: (allowed.len() < rows).then_some(&allowed),
            ..probe
        };
        let ranked = self.index.candidates(&probe)?.rank(&Weight::default());
        let best = ranked.into_iter().take(probe.k);
        Ok(best.map(|(row, scored)| (self.id(row), scored)).collect())
    }

    fn id(&self, row: u32) -> &Id {
        &self.ids[row as usize]
    }
}
