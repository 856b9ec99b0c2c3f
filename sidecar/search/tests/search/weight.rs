use signalbox_search::{Signals, Weight};

const ORDINARY: Signals = Signals {
    term_density: 0.0,
    ambiguity: 0.5,
    intent_entropy: 0.0,
    known_terms: 1.0,
    understood: 1.0,
};

fn keyword_share(signals: Signals) -> f32 {
    Weight::default().keyword_share(&signals).unwrap()
}

#[test]
fn exact_terms_favour_keywords() {
    let signals = Signals {
        term_density: 1.0,
        ..ORDINARY
    };
    assert!(keyword_share(signals) > keyword_share(ORDINARY));
}

#[test]
fn common_terms_favour_vectors() {
    let signals = Signals {
        ambiguity: 1.0,
        ..ORDINARY
    };
    assert!(keyword_share(signals) < keyword_share(ORDINARY));
}

#[test]
fn an_uncertain_intent_favours_vectors() {
    let signals = Signals {
        intent_entropy: 1.0,
        ..ORDINARY
    };
    assert!(keyword_share(signals) < keyword_share(ORDINARY));
}

#[test]
fn a_script_that_the_embedder_cannot_read_is_left_to_keywords() {
    let signals = Signals {
        understood: 0.0,
        ..ORDINARY
    };
    assert_eq!(keyword_share(signals), 1.0);
}

#[test]
fn terms_that_the_corpus_lacks_are_left_to_vectors() {
    let signals = Signals {
        known_terms: 0.0,
        ..ORDINARY
    };
    assert_eq!(keyword_share(signals), 0.0);
}
