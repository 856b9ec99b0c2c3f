use fastrand::Rng;
use signalbox_search::{DenseIndex, RowSet, Vectors, dot};

const DIMENSIONS: usize = 16;
const QUERIES: usize = 20;
/// Recall is the share of this many true neighbours that a search for twice as many finds.
const NEIGHBOURS: usize = 10;

#[test]
fn the_flat_index_is_exact_under_any_filter() {
    assert_recall(5_000, 1.0);
}

#[test]
fn the_approximate_index_keeps_its_recall_under_any_filter() {
    assert_recall(51_000, 0.95);
}

fn assert_recall(rows: usize, min_recall: f32) {
    let mut random = Rng::with_seed(3);
    let values: Vec<f32> = (0..rows).flat_map(|_| unit_vector(&mut random)).collect();
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("index");
    DenseIndex::prepare(Vectors::new(DIMENSIONS, &values), &saved).unwrap();
    assert_eq!(
        saved.exists(),
        min_recall < 1.0,
        "only an approximate index is saved"
    );

    let index = DenseIndex::open(Vectors::new(DIMENSIONS, &values), &saved).unwrap();
    for step in [1, 2, 20, 200] {
        let allowed = RowSet::of(rows, (0..rows as u32).step_by(step));
        let mut found = 0;
        for _ in 0..QUERIES {
            found += neighbours_found(&index, &unit_vector(&mut random), &allowed);
        }
        let recall = found as f32 / (QUERIES * NEIGHBOURS) as f32;
        assert!(recall >= min_recall, "{recall} with every {step}th row");
    }
}

fn neighbours_found(index: &DenseIndex, query: &[f32], allowed: &RowSet) -> usize {
    let hits = index.nearest(query, 2 * NEIGHBOURS, Some(allowed)).unwrap();
    assert_eq!(hits.len(), 2 * NEIGHBOURS);
    assert!(hits.iter().all(|hit| allowed.contains(hit.row)));

    let mut exact = index.vectors().cosines(query, allowed.iter());
    exact.select_nth_unstable_by(NEIGHBOURS, |a, b| b.score.total_cmp(&a.score));
    exact[..NEIGHBOURS]
        .iter()
        .filter(|neighbour| hits.iter().any(|hit| hit.row == neighbour.row))
        .count()
}

fn unit_vector(random: &mut Rng) -> Vec<f32> {
    let vector: Vec<f32> = (0..DIMENSIONS).map(|_| random.f32() - 0.5).collect();
    let norm = dot(&vector, &vector).sqrt();
    vector.into_iter().map(|value| value / norm).collect()
}
