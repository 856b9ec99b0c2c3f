use fastrand::Rng;
use signalbox_search::{Hit, HybridIndex, HybridWriter, Probe, RowSet, TermList, Weight};

/// Every row and query has this vector, so that only keywords tell rows apart.
const VECTOR: &[f32] = &[1.0];

fn index_of(texts: &[impl AsRef<str>], group_ends: &[u32], domain_terms: &[&str]) -> HybridIndex {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = HybridWriter::create(folder.path(), VECTOR.len()).unwrap();
    for text in texts {
        writer.add(text.as_ref(), VECTOR).unwrap();
    }
    writer.finish().unwrap();
    let domain_terms = TermList::new(domain_terms);
    HybridIndex::open(
        folder.path(),
        VECTOR.len(),
        group_ends.to_vec(),
        domain_terms,
    )
    .unwrap()
}

/// Rows by keywords alone, best first, with their BM25.
fn search(index: &HybridIndex, text: &str, k: usize, allowed: Option<&RowSet>) -> Vec<Hit> {
    let probe = Probe {
        allowed,
        ..Probe::new(text, VECTOR, k)
    };
    let ranked = index.candidates(&probe).unwrap().rank(&Weight::Fixed(1.0));
    let best = ranked.into_iter().take(k);
    best.map(|(row, scored)| Hit {
        row,
        score: scored.bm25,
    })
    .collect()
}

fn best_row(index: &HybridIndex, text: &str) -> u32 {
    search(index, text, 1, None)[0].row
}

/// One of 300 words, of which the first are by far the most common.
fn random_word(random: &mut Rng) -> String {
    format!("w{} ", 300f32.powf(random.f32()) as u32)
}

fn random_text(random: &mut Rng) -> String {
    let words = random.usize(4..16);
    (0..words).map(|_| random_word(random)).collect()
}

#[test]
fn skipping_long_lists_loses_no_top_row() {
    const ROWS: usize = 12_000;
    let mut random = Rng::with_seed(2);
    let texts: Vec<String> = (0..ROWS).map(|_| random_text(&mut random)).collect();
    let index = index_of(&texts, &[], &[]);
    let even = RowSet::of(ROWS, (0..ROWS as u32).step_by(2));
    for allowed in [None, Some(&even)].repeat(4) {
        // The unknown word `x` keeps the terms apart, so that no row gains from proximity.
        let word = random_word(&mut random);
        let query = format!("w1 x w2 x {word} x w{}", random.u32(5..200));
        let exhaustive = search(&index, &query, ROWS, allowed);
        assert_eq!(search(&index, &query, 10, allowed), exhaustive[..10]);
    }
}

#[test]
fn neighbouring_terms_beat_scattered_ones() {
    let texts = ["limit exceeded daily rate", "daily rate limit exceeded"];
    assert_eq!(best_row(&index_of(&texts, &[], &[]), "rate limit"), 1);
}

#[test]
fn a_domain_term_outweighs_an_equally_rare_word() {
    let texts = ["slow start", "canary start"];
    let plain = index_of(&texts, &[], &[]);
    assert_eq!(best_row(&plain, "slow canary"), 0);
    let with_domain_term = index_of(&texts, &[], &["Canary"]);
    assert_eq!(best_row(&with_domain_term, "slow canary"), 1);
}

#[test]
fn a_few_regulations_are_not_drowned_by_many_guides() {
    let mut texts = Vec::new();
    for n in 0..1200 {
        let topic = if n % 2 == 0 { "retention" } else { "other" };
        texts.push(format!("{topic} guide n{n}"));
    }
    for n in 0..23 {
        let topic = if n == 7 { "retention" } else { "other" };
        texts.push(format!("{topic} rule article n{n}"));
    }

    let ungrouped = index_of(&texts, &[], &[]);
    let hits = search(&ungrouped, "retention", 10, None);
    assert!(hits.iter().all(|hit| hit.row < 1200));

    let grouped = index_of(&texts, &[1200, 1223], &[]);
    assert_eq!(best_row(&grouped, "retention"), 1207);
}
