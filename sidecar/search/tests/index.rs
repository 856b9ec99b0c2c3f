//! The indexes, with the real tantivy and FAISS.

use signalbox_search::{
    DenseIndex, HybridIndex, HybridWriter, Probe, RowSet, Signals, TermList, Vectors, Weight, dot,
};

#[test]
fn the_weight_follows_the_query() {
    let plain = Signals {
        ambiguity: 0.5,
        known_terms: 1.0,
        understood: 1.0,
        ..Signals::default()
    };
    let share = |signals| Weight::default().keyword_share(&signals).unwrap();
    assert!(
        share(Signals {
            term_density: 1.0,
            ..plain
        }) > share(plain)
    );
    assert!(
        share(Signals {
            ambiguity: 1.0,
            ..plain
        }) < share(plain)
    );
    assert!(
        share(Signals {
            intent_entropy: 1.0,
            ..plain
        }) < share(plain)
    );
    assert_eq!(
        share(Signals {
            understood: 0.0,
            ..plain
        }),
        1.0
    );
    assert_eq!(
        share(Signals {
            known_terms: 0.0,
            ..plain
        }),
        0.0
    );
}

/// Rows by keywords alone, best first, with their BM25.
fn by_keywords(
    index: &HybridIndex,
    text: &str,
    k: usize,
    allowed: Option<&RowSet>,
) -> Vec<(u32, f32)> {
    let probe = Probe {
        allowed,
        ..Probe::new(text, &[1.0], k)
    };
    let ranked = index.candidates(&probe).unwrap().rank(&Weight::Fixed(1.0));
    ranked
        .into_iter()
        .take(k)
        .map(|(row, scored)| (row, scored.bm25))
        .collect()
}

fn keyword_index(texts: &[String], groups: Vec<u32>, domain: &[&str]) -> HybridIndex {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = HybridWriter::create(folder.path(), 1).unwrap();
    texts
        .iter()
        .for_each(|text| writer.add(text, &[1.0]).unwrap());
    writer.finish().unwrap();
    HybridIndex::open(folder.path(), 1, groups, TermList::new(domain)).unwrap()
}

#[test]
fn skipping_long_lists_loses_no_top_row() {
    let mut random = fastrand::Rng::with_seed(2);
    let word = |random: &mut fastrand::Rng| format!("w{} ", 300f32.powf(random.f32()) as u32);
    let texts: Vec<String> = (0..12_000)
        .map(|_| {
            (0..random.usize(4..16))
                .map(|_| word(&mut random))
                .collect()
        })
        .collect();
    let index = keyword_index(&texts, Vec::new(), &[]);
    let even = RowSet::of(texts.len(), (0..12_000).step_by(2));
    for allowed in [None, Some(&even)].repeat(4) {
        // The unknown word keeps the terms apart, so that no row gains from proximity.
        let query = [
            "w1 ".to_owned(),
            "w2 ".to_owned(),
            word(&mut random),
            format!("w{} ", random.u32(5..200)),
        ]
        .join("x ");
        assert_eq!(
            by_keywords(&index, &query, 10, allowed),
            by_keywords(&index, &query, 12_000, allowed)[..10]
        );
    }
}

#[test]
fn neighbouring_terms_beat_scattered_ones() {
    let index = keyword_index(
        &[
            "limit exceeded daily rate".into(),
            "daily rate limit exceeded".into(),
        ],
        vec![],
        &[],
    );
    assert_eq!(by_keywords(&index, "rate limit", 1, None)[0].0, 1);
}

#[test]
fn a_domain_term_outweighs_an_equally_rare_word() {
    let texts = ["slow start".to_owned(), "canary start".to_owned()];
    assert_eq!(
        by_keywords(&keyword_index(&texts, vec![], &[]), "slow canary", 1, None)[0].0,
        0
    );
    assert_eq!(
        by_keywords(
            &keyword_index(&texts, vec![], &["Canary"]),
            "slow canary",
            1,
            None
        )[0]
        .0,
        1
    );
}

#[test]
fn a_few_regulations_are_not_drowned_by_many_guides() {
    let guides = (0..1200).map(|n| {
        format!(
            "{} guide n{n}",
            if n % 2 == 0 { "retention" } else { "other" }
        )
    });
    let regulations = (0..23).map(|n| {
        format!(
            "{} rule article n{n}",
            if n == 7 { "retention" } else { "other" }
        )
    });
    let texts: Vec<String> = guides.chain(regulations).collect();
    let first_ten =
        |groups| by_keywords(&keyword_index(&texts, groups, &[]), "retention", 10, None);
    assert!(first_ten(vec![]).iter().all(|&(row, _)| row < 1200));
    assert_eq!(first_ten(vec![1200, 1223])[0].0, 1207);
}

#[test]
fn the_flat_index_is_exact_under_any_filter() {
    assert_recall(5_000, 1.0);
}

#[test]
fn the_approximate_index_keeps_its_recall_under_any_filter() {
    assert_recall(51_000, 0.95);
}

fn assert_recall(rows: usize, least: f32) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut unit = || {
        let vector: Vec<f32> = (0..16).map(|_| random.f32() - 0.5).collect();
        let length = dot(&vector, &vector).sqrt();
        vector.into_iter().map(move |value| value / length)
    };
    let values: Vec<f32> = (0..rows).flat_map(|_| unit()).collect();
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("index");
    DenseIndex::prepare(Vectors::new(16, &values), &saved).unwrap();
    assert_eq!(saved.exists(), least < 1.0);
    let index = DenseIndex::open(Vectors::new(16, &values), &saved).unwrap();
    for step in [1, 2, 20, 200] {
        let allowed = RowSet::of(rows, (0..rows as u32).step_by(step));
        let mut recalled = 0;
        for _ in 0..20 {
            let query: Vec<f32> = unit().collect();
            let mut exact = index.vectors().cosines(&query, allowed.iter());
            exact.select_nth_unstable_by(10, |a, b| b.1.total_cmp(&a.1));
            let found = index.nearest(&query, 20, Some(&allowed)).unwrap();
            assert!(found.len() == 20 && found.iter().all(|&(row, _)| allowed.contains(row)));
            recalled += exact[..10]
                .iter()
                .filter(|(row, _)| found.iter().any(|(other, _)| other == row))
                .count();
        }
        assert!(
            recalled as f32 >= 200.0 * least,
            "{recalled} of 200 with every {step}th row"
        );
    }
}
