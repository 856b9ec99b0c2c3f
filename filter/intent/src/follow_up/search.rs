//! Widens a search with what the user asked just before, as long as the conversation stays on its
//! subject.

use std::collections::BTreeSet;

use signalbox_protocol::understand::{FollowUp, Understanding};

use super::Message;
use super::lexicon::Role;
use super::words::{noun_phrases, stem};
use crate::table::Key;
use crate::text::{Kind, Text, View};
use crate::{History, Rewriter, turns};

/// More would outweigh the query's own words.
const MOST_BORROWED: usize = 6;

/// The previous question's keywords, for [`Understanding::related`].
///
/// A question can stand on its own and still be one of a series: "is there parking?" after one
/// about a library. It is taken to be so if it is a follow-up, or shares a keyword with the last
/// exchange. A change of subject gets nothing.
pub fn related(
    rewriter: &Rewriter,
    understanding: &Understanding,
    history: &dyn History,
) -> String {
    let said_by = |user| {
        turns(history)
            .find(|turn| turn.from_user == user)
            .map(|turn| rewriter.rewrite(&turn.text))
    };
    let Some(asked) = said_by(true) else {
        return String::new();
    };
    let (query, answer) = (
        Text::new(understanding.query.clone()),
        said_by(false).unwrap_or_default(),
    );
    let message = Message::parse(&query);
    let heard: BTreeSet<Key> = terms(asked.view()).chain(terms(answer.view())).collect();
    let mut keywords = message
        .keywords()
        .flat_map(|keyword| Vec::from_iter(terms(Text::new(keyword.into()).view())));
    if message.is_long
        || (understanding.follow_up == FollowUp::No && !keywords.any(|term| heard.contains(&term)))
    {
        return String::new();
    }
    let mut present: BTreeSet<Key> = message.keywords().map(stem).collect();
    let asked = Message::parse(&asked);
    Vec::from_iter(
        asked
            .keywords()
            .filter(|&it| present.insert(stem(it)))
            .take(MOST_BORROWED),
    )
    .join(" ")
}

/// The stem of each word, and each pair of Chinese characters.
fn terms(text: View<'_>) -> impl Iterator<Item = Key> {
    let words = text.tokens.iter().filter(|token| token.kind == Kind::Word);
    let pairs = text.tokens.array_windows().filter_map(|[left, right]| {
        (left.kind == Kind::Glyph && right.kind == Kind::Glyph).then(|| left.key.then(right.key))
    });
    words
        .map(move |token| stem(text.between(token.start..token.end)))
        .chain(pairs)
}

impl<'a> Message<'a> {
    /// The words that name something. In Chinese, where a word is one character, the phrases that
    /// do.
    fn keywords(&self) -> Box<dyn Iterator<Item = &'a str> + '_> {
        if !self.is_chinese() {
            return Box::new(
                self.words
                    .iter()
                    .filter(|word| word.role == Role::Content)
                    .map(|word| word.text),
            );
        }
        Box::new(noun_phrases(&self.words).filter_map(|at| {
            let phrase = self.words.get(at)?;
            Some(
                self.text
                    .between(phrase.first()?.bytes.start..phrase.last()?.bytes.end),
            )
        }))
    }
}
