use std::cell::Cell;

use signalbox_protocol::history::{History, Turn};
use signalbox_protocol::understand::{FollowUp, OTHER};

use super::support::{completed, resolved};
use crate::distribution::Distribution;
use crate::history::MAX_TURNS;

#[test]
fn history_is_skipped_only_when_none_could_change_the_decision() {
    let mut random = fastrand::Rng::with_seed(1);
    let intents = ["a", "b", "c", OTHER];
    let kinds = [
        FollowUp::No,
        FollowUp::Implicit,
        FollowUp::Pronoun,
        FollowUp::Fragment,
    ];
    let mut skipped_follow_ups = 0;
    for follow_up in kinds.repeat(500) {
        let alone = Distribution::new(intents.map(|intent| (intent, random.f32().powi(20))));
        if alone.depends_on_context(follow_up) {
            continue;
        }
        if follow_up != FollowUp::No {
            skipped_follow_ups += 1;
        }
        for context in intents.map(Distribution::certain) {
            let combined = alone.clone().with_context(&context, follow_up);
            assert_eq!(combined.decide(None).intent, alone.decide(None).intent);
        }
    }
    assert!(skipped_follow_ups > 100);
}

#[test]
fn only_the_ends_of_a_long_message_are_read() {
    let filler = "填充 filler ".repeat(100_000);
    let query = resolved(&[], &format!("Start here. {filler} Where is the end?"));
    assert!(query.starts_with("Start here."));
    assert!(query.ends_with("Where is the end?"));
    assert!(query.len() <= 1025);
}

#[derive(Default)]
struct EndlessHistory {
    furthest_read: Cell<usize>,
}

impl History for EndlessHistory {
    fn turn(&self, back: usize) -> Option<Turn<'_>> {
        self.furthest_read.update(|furthest| furthest.max(back));
        Some(Turn {
            from_user: true,
            text: "and then?".into(),
        })
    }
}

#[test]
fn only_recent_turns_are_read() {
    let history = EndlessHistory::default();
    completed("why is it so?", &history);
    assert_eq!(history.furthest_read.get(), MAX_TURNS - 1);
}
