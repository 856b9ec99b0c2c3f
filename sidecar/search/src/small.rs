use crate::{HybridIndex, Probe, Result, RowSet, Scored, Weight};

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
        Ok(Self {
            ids: entries.into_iter().map(|(id, ..)| id).collect(),
            index,
        })
    }

    /// The `probe.k` best texts among those whose id is allowed, best first.
    pub fn search(&self, probe: Probe, allow: impl Fn(&Id) -> bool) -> Result<Vec<(&Id, Scored)>> {
        let allowed = RowSet::of(
            self.ids.len(),
            (0..)
                .zip(&self.ids)
                .filter(|(_, id)| allow(id))
                .map(|(row, _)| row),
        );
        let allowed = Some(&allowed).filter(|allowed| allowed.len() < self.ids.len());
        let ranked = self
            .index
            .candidates(&Probe { allowed, ..probe })?
            .rank(&Weight::default());
        Ok(ranked
            .into_iter()
            .take(probe.k)
            .map(|(row, scored)| (&self.ids[row as usize], scored))
            .collect())
    }
}
