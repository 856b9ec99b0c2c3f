use std::assert_matches;

use signalbox_protocol::understand::parts::{Part, RewriterPart, RulesPart};

use super::text::normalise;
use super::*;

fn rewriter(entries: &[(&str, &str)], patterns: &[(&str, &str)]) -> Rewriter {
    let (aliases, terms) = glossary(entries.iter().copied());
    let patterns = patterns
        .iter()
        .map(|&(pattern, replacement)| (pattern.into(), replacement.into()))
        .collect();
    Rewriter::load(
        &RewriterPart {
            aliases,
            terms,
            patterns,
            follow_ups: true,
            llm: false,
        }
        .encode(),
    )
    .unwrap()
}

fn rules(rules: &[(&str, &str)]) -> Rules {
    let rules = rules
        .iter()
        .map(|&(intent, pattern)| (intent.into(), pattern.into()))
        .collect();
    Rules::load(
        &RulesPart {
            rules,
            ..RulesPart::default()
        }
        .encode(),
    )
    .unwrap()
}

/// A history in which the assistant answered each of these with nothing of note.
fn after<'a>(asked: &[&'a str]) -> Vec<Turn<'a>> {
    let exchange = |text: &&'a str| [(true, *text), (false, "Here you are.")];
    asked
        .iter()
        .flat_map(exchange)
        .map(|(from_user, text)| Turn {
            from_user,
            text: text.into(),
        })
        .collect()
}

fn resolved(asked: &[&str], text: &str) -> String {
    completed(text, &after(asked)).query
}

fn completed(text: &str, history: &dyn History) -> Understanding {
    let rewriter = rewriter(&[], &[]);
    let mut understanding = understand(&rewriter, &Rules::default(), None, text, history);
    complete(&rewriter, &mut understanding, history);
    understanding
}

#[test]
fn normalising_folds_widths_and_keeps_identifiers_whole() {
    assert_eq!(
        normalise("  ＯＲＡ－０１５５５\u{200b} on\tv2.3.1，why？ "),
        "ORA-01555 on v2.3.1,why?"
    );
    assert_eq!(
        normalise("ORA\u{2011}01555 “ﬁle”\r\n\r\ncafe\u{301}\0"),
        "ORA-01555 \"file\"\ncafé"
    );
}

#[test]
fn the_glossary_replaces_the_longest_whole_phrase_once() {
    let rewriter = rewriter(
        &[
            ("pay api", "payment-service"),
            ("pay", "pay service"),
            ("k8s", "pay"),
        ],
        &[],
    );
    let rewrite = |text| rewriter.rewrite(text).into_string();
    assert_eq!(
        rewrite("Is the Pay   API on K8s?"),
        "Is the payment-service on pay?"
    );
    assert_eq!(
        rewrite("pay service, or pay"),
        "pay service, or pay service"
    );
    for untouched in [
        "repay paying",
        "pay-later",
        "auto_pay",
        "example.com/pay",
        "pay++",
    ] {
        assert_eq!(rewrite(untouched), untouched);
    }
}

#[test]
fn the_glossary_works_within_chinese() {
    let rewriter = rewriter(
        &[
            ("支付接口", "payment-service"),
            ("大会", "年会"),
            ("人大会", "人大会"),
            ("k8s", "集群"),
        ],
        &[],
    );
    assert_eq!(
        rewriter.rewrite("ｋ８ｓ上支付接口v2和人大会").as_str(),
        "集群上payment-service v2和人大会"
    );
}

#[test]
fn an_acronym_that_is_also_an_everyday_word_needs_its_capitals() {
    let rewriter = rewriter(&[("IT", "the helpdesk"), ("VPN", "tunnel")], &[]);
    assert_eq!(
        rewriter.rewrite("ask IT if it is the vpn").as_str(),
        "ask the helpdesk if it is the tunnel"
    );
}

#[test]
fn patterns_apply_in_order_and_cannot_grow_a_query_without_bound() {
    let tickets = rewriter(&[], &[(r"(?i)ora ?(\d{5})", "ORA-$1"), ("^please ", "")]);
    assert_eq!(
        tickets.rewrite("please explain ora 01555").as_str(),
        "explain ORA-01555"
    );
    assert_eq!(
        rewriter(&[], &[("a", "aaaa"); 20])
            .rewrite("a")
            .as_str()
            .len(),
        4096
    );
}

#[test]
fn the_first_matching_rule_wins_and_yields_its_captures() {
    let rules = rules(&[("order", r"^订单(?<id>\d{8,})(?<rest>x)?"), ("any", "订单")]);
    let found = understand(
        &Rewriter::default(),
        &rules,
        None,
        "订单１２３４５６７８到哪了",
        &after(&[]),
    );
    assert_eq!(
        (&*found.intent, found.tier, found.language),
        ("order", Tier::Rule, Language::Zh)
    );
    assert_eq!(
        found.captures,
        BTreeMap::from([("id".into(), "12345678".into())])
    );
    assert!(!found.wants_sidecar);
}

#[test]
fn a_follow_up_inherits_a_rules_intent_but_never_its_captures() {
    let (rules, history) = (
        rules(&[("order", r"order (?<id>\d+)")]),
        after(&["where is order 1", "is it late?"]),
    );
    let ask = |text| understand(&Rewriter::default(), &rules, None, text, &history);
    let follow_up = ask("when will it come?");
    assert_eq!(
        (&*follow_up.intent, follow_up.tier, follow_up.captures.len()),
        ("order", Tier::Filter, 0)
    );
    assert_eq!(ask("who painted the Mona Lisa?").intent, OTHER);
}

#[test]
fn follow_ups_are_made_self_contained() {
    let vpn = "How do I install the VPN client on iOS?";
    for (asked, text, expected) in [
        (
            &[vpn][..],
            "and for Android?",
            "How do I install the VPN client for Android?",
        ),
        (
            &[vpn, "and for Android?"],
            "what about Windows 11?",
            "How do I install the VPN client on Windows 11?",
        ),
        (
            &[vpn],
            "How do I remove it?",
            "How do I remove the VPN client?",
        ),
        (&[vpn], "it's not working", "the VPN client is not working"),
        (
            &[vpn, "How do I remove it?"],
            "and on Linux?",
            "How do I remove the VPN client on Linux?",
        ),
        (
            &[vpn],
            "What are the requirements?",
            "What are the requirements of the VPN client?",
        ),
        (
            &[vpn, "What is Okta?"],
            "What are its limits?",
            "What are Okta's limits?",
        ),
        (
            &["Who was Ada Lovelace?", "What is an algorithm?"],
            "Where was she born?",
            "Where was Ada Lovelace born?",
        ),
        (
            &["如何配置限流插件？"],
            "它有什么缺点？",
            "限流插件有什么缺点?",
        ),
        (
            &["如何配置限流插件？"],
            "默认值是多少？",
            "限流插件 默认值是多少?",
        ),
        (
            &["怎么在iOS上安装客户端？"],
            "那Android呢？",
            "怎么在Android上安装客户端?",
        ),
    ] {
        assert_eq!(resolved(asked, text), expected);
    }
}

#[test]
fn self_contained_messages_are_left_alone() {
    for text in [
        "How do I reset my password?",
        "My laptop is slow, can you fix it?",
        "What is Okta and how does it work?",
        "Is it possible to export invoices?",
        "What time is it in Tokyo?",
        "Show me the invoices that are overdue",
        "And how do I get a refund?",
        "Thanks, that helped!",
        "如何申请退款?",
    ] {
        assert_eq!(resolved(&["How do I install the VPN client?"], text), text);
    }
    assert_eq!(resolved(&[], "How do I remove it?"), "How do I remove it?");
}

#[test]
fn a_search_borrows_the_previous_keywords_unless_the_subject_has_changed() {
    for (asked, text, expected) in [
        (
            "How do I get a Fresno library card?",
            "Library parking",
            "Library parking Fresno card",
        ),
        (
            "How do I get a Fresno library card?",
            "What is the refund policy?",
            "What is the refund policy?",
        ),
        (
            "网关的限流插件怎么配置",
            "限流算法有哪些",
            "限流算法有哪些 网关 限流插件",
        ),
        ("网关的限流插件怎么配置", "年假有几天", "年假有几天"),
    ] {
        let understanding = completed(text, &after(&[asked]));
        assert_eq!(
            (&*understanding.query, &*understanding.search_text()),
            (text, expected)
        );
    }
}

#[test]
fn history_is_skipped_only_when_none_could_change_the_verdict() {
    let (mut random, intents, mut skipped) =
        (fastrand::Rng::with_seed(1), ["a", "b", "c", OTHER], 0);
    for follow_up in [
        FollowUp::No,
        FollowUp::Implicit,
        FollowUp::Pronoun,
        FollowUp::Fragment,
    ]
    .repeat(500)
    {
        let belief = Belief::new(intents.map(|intent| (intent, random.f32().powi(20))));
        if !belief.can_be_swayed(follow_up) {
            skipped += usize::from(follow_up != FollowUp::No);
            for context in intents.map(Belief::certain) {
                assert_eq!(
                    belief
                        .clone()
                        .in_context(&context, follow_up)
                        .verdict(None)
                        .0,
                    belief.verdict(None).0
                );
            }
        }
    }
    assert!(skipped > 100);
}

#[test]
fn only_the_ends_of_a_long_message_and_a_few_turns_are_read() {
    struct Endless(std::cell::Cell<usize>);
    impl History for Endless {
        fn turn(&self, back: usize) -> Option<Turn<'_>> {
            self.0.set(self.0.get().max(back));
            Some(Turn {
                from_user: true,
                text: "and then?".into(),
            })
        }
    }
    let query = resolved(
        &[],
        &format!(
            "Start here. {} Where is the end?",
            "填充 filler ".repeat(100_000)
        ),
    );
    assert!(
        query.starts_with("Start here.")
            && query.ends_with("Where is the end?")
            && query.len() <= 1025
    );

    let history = Endless(0.into());
    completed("why is it so?", &history);
    assert_eq!(history.0.get(), TURNS - 1);
}

#[test]
fn languages_are_told_apart() {
    for (text, expected) in [
        ("where is my order", Language::En),
        ("", Language::En),
        ("报错 connection refused by upstream 怎么办", Language::Zh),
        ("what does 退 mean on the label of my parcel", Language::En),
        ("注文はどこですか", Language::Other),
        ("где мой заказ", Language::Other),
        ("wo ist mein Paket", Language::Other),
    ] {
        assert_eq!(Text::new(text.into()).view().language(), expected, "{text}");
    }
}

#[test]
fn a_part_of_another_kind_is_refused() {
    let part = RulesPart::default().encode();
    assert_eq!(Rewriter::load(&part).unwrap_err(), LoadError::Format);
    assert_eq!(Model::load(&part).unwrap_err(), LoadError::Format);
    assert_matches!(
        Rules::load(part.split_last().unwrap().1),
        Err(LoadError::Damaged(_))
    );
}
