use super::*;

#[test]
fn words_are_folded_and_stemmed_without_stop_words() {
    assert_eq!(
        terms("How do the Cafés handle ＲＥＦＵＮＤＳ?"),
        ["cafe", "handl", "refund"]
    );
}

#[test]
fn identifiers_match_whole_and_by_part() {
    assert_eq!(terms("ORA-01555"), ["ora01555", "ora", "01555"]);
    assert_eq!(
        terms("createOrder"),
        [terms("createorder"), terms("create order")].concat()
    );
    assert_eq!(terms("HTTPServer")[1..], ["http", "server"]);
    for spelling in ["limit_req", "limitReq", "LIMIT.REQ"] {
        assert_eq!(terms(spelling), terms("limit-req"));
    }
}

#[test]
fn numbers_languages_and_acronyms_keep_their_identity() {
    assert_ne!(terms("1.25")[0], terms("12.5")[0]);
    assert_eq!(terms("C++ or C# or C."), ["c++", "c#", "c"]);
    assert_eq!(terms("ask IT about it"), ["ask", "it"]);
}

#[test]
fn chinese_gives_overlapping_pairs_beside_latin_words() {
    assert_eq!(
        terms("配置限流redis的"),
        ["配置", "置限", "限流", "redi", "的"]
    );
}

#[test]
fn any_text_gives_bounded_terms_at_rising_positions() {
    let alphabet: Vec<char> = "aZ9 -_.+#é中ｶ한\u{301}\u{345}\u{3099}ẞİ😀ก\u{0}①"
        .chars()
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text: String = (0..random.usize(..30))
            .map(|_| alphabet[random.usize(..alphabet.len())])
            .collect();
        let mut last = 0;
        analyze(&text, |term, position, _| {
            assert!(!term.is_empty(), "{text:?}");
            assert!(term.len() < 2 * MAX_TERM_BYTES, "{text:?}");
            assert!(position >= last, "{text:?}");
            last = position;
        });
    }
}

/// Stored indexes hold these stems, so a stemmer that gives others needs a new knowledge format.
#[test]
fn stems_are_those_of_the_stored_indexes() {
    let words = "caresses ponies agreed proceeding hopping hoping dying evening generously \
        organization universities emergency communication relational biologist hopefulness \
        electrical adjustment adoption controlling skies news";
    let stems = "caress poni agre proceed hop hope die evening generous \
        organiz universiti emergenc communic relat biolog hope \
        electr adjust adopt control sky news";
    assert_eq!(terms(words).join(" "), stems);
}
