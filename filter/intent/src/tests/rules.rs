use std::assert_matches;
use std::collections::BTreeMap;

use signalbox_protocol::understand::parts::{Part, RulesPart};
use signalbox_protocol::understand::{Language, OTHER, Tier};

use super::support::{history, rules};
use crate::{LoadError, Model, Rewriter, Rules, understand};

#[test]
fn the_first_matching_rule_wins_and_yields_its_captures() {
    let rules = rules(&[("order", r"^订单(?<id>\d{8,})(?<rest>x)?"), ("any", "订单")]);
    let text = "订单１２３４５６７８到哪了";
    let found = understand(&Rewriter::default(), &rules, None, text, &history(&[]));

    assert_eq!(found.intent, "order");
    assert_eq!(found.tier, Tier::Rule);
    assert_eq!(found.language, Language::Zh);
    let captures = BTreeMap::from([("id".into(), "12345678".into())]);
    assert_eq!(found.captures, captures);
    assert!(!found.wants_sidecar);
}

#[test]
fn a_follow_up_inherits_a_rules_intent_but_never_its_captures() {
    let rewriter = Rewriter::default();
    let rules = rules(&[("order", r"order (?<id>\d+)")]);
    let history = history(&["where is order 1", "is it late?"]);

    let follow_up = understand(&rewriter, &rules, None, "when will it come?", &history);
    assert_eq!(follow_up.intent, "order");
    assert_eq!(follow_up.tier, Tier::Filter);
    assert!(follow_up.captures.is_empty());

    let text = "who painted the Mona Lisa?";
    let unrelated = understand(&rewriter, &rules, None, text, &history);
    assert_eq!(unrelated.intent, OTHER);
}

#[test]
fn a_part_of_another_kind_or_cut_short_is_refused() {
    let part = RulesPart::default().encode();
    assert_eq!(Rewriter::load(&part).unwrap_err(), LoadError::Format);
    assert_eq!(Model::load(&part).unwrap_err(), LoadError::Format);

    let truncated = &part[..part.len() - 1];
    assert_matches!(Rules::load(truncated), Err(LoadError::Damaged(_)));
}
