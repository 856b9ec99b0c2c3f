use signalbox_protocol::history::{History, Turn};
use signalbox_protocol::understand::Understanding;
use signalbox_protocol::understand::parts::{Part, RewriterPart, RulesPart};

use crate::{Glossary, Rewriter, Rules, complete, understand};

fn owned(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs
        .iter()
        .map(|&(left, right)| (left.to_owned(), right.to_owned()))
        .collect()
}

pub fn rewriter(glossary: &[(&str, &str)], patterns: &[(&str, &str)]) -> Rewriter {
    let glossary = Glossary::new(glossary.iter().copied());
    let part = RewriterPart {
        aliases: glossary.aliases,
        terms: glossary.terms,
        patterns: owned(patterns),
        follow_ups: true,
        llm: false,
    };
    Rewriter::load(&part.encode()).unwrap()
}

pub fn rules(rules: &[(&str, &str)]) -> Rules {
    let part = RulesPart {
        rules: owned(rules),
        ..RulesPart::default()
    };
    Rules::load(&part.encode()).unwrap()
}

/// A history in which the assistant answered each question with nothing of note.
pub fn history<'a>(questions: &[&'a str]) -> Vec<Turn<'a>> {
    let mut turns = Vec::new();
    for &question in questions {
        turns.push(Turn {
            from_user: true,
            text: question.into(),
        });
        turns.push(Turn {
            from_user: false,
            text: "Here you are.".into(),
        });
    }
    turns
}

/// Classifies `text` and prepares it for a search, with no rules and no model.
pub fn completed(text: &str, history: &dyn History) -> Understanding {
    let rewriter = rewriter(&[], &[]);
    let mut understanding = understand(&rewriter, &Rules::default(), None, text, history);
    complete(&rewriter, &mut understanding, history);
    understanding
}

/// The query that `text` becomes after these questions.
pub fn resolved(questions: &[&str], text: &str) -> String {
    completed(text, &history(questions)).query
}
