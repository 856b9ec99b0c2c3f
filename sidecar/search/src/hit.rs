use std::cmp::Ordering;

/// A row, and its score in one index.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hit {
    /// The row's number.
    pub row: u32,
    /// BM25 or a cosine, depending on the index.
    pub score: f32,
}

/// The `k` hits with the highest scores, best first.
pub(crate) fn top_k(mut hits: Vec<Hit>, k: usize) -> Vec<Hit> {
    if hits.len() > k {
        hits.select_nth_unstable_by(k, best_first);
        hits.truncate(k);
    }
    hits.sort_unstable_by(best_first);
    hits
}

/// Ties go to the earlier row, so that results are repeatable.
fn best_first(a: &Hit, b: &Hit) -> Ordering {
    b.score.total_cmp(&a.score).then(a.row.cmp(&b.row))
}

/// The distinct rows of `hits`, in ascending order.
pub(crate) fn sorted_rows(hits: Vec<Hit>) -> Vec<u32> {
    let mut rows: Vec<u32> = hits.into_iter().map(|hit| hit.row).collect();
    rows.sort_unstable();
    rows.dedup();
    rows
}
