//! Widens a search with what the user asked just before, as long as the conversation stays on its
//! subject.

use std::collections::BTreeSet;

use signalbox_protocol::history::History;
use signalbox_protocol::understand::{FollowUp, Understanding};

use super::message::Message;
use super::words::{noun_phrases, stem};
use crate::history::{last_answer, user_turns};
use crate::rewriter::Rewriter;
use crate::table::Key;
use crate::text::{Span, Text, TokenKind};

/// More would outweigh the query's own words.
const MAX_RELATED_KEYWORDS: usize = 6;

/// The previous question's keywords, for [`Understanding::related`].
///
/// A question can stand on its own and still be one of a series: "is there parking?" after one
/// about a library. It is taken to be so if it is a follow-up, or shares a keyword with the last
/// exchange. A change of subject gets nothing.
pub fn related_keywords(
    rewriter: &Rewriter,
    understanding: &Understanding,
    history: &dyn History,
) -> String {
    let Some(previous) = user_turns(history).next() else {
        return String::new();
    };
    let query = Text::new(understanding.query.clone());
    let message = Message::parse(&query);
    if message.is_long {
        return String::new();
    }
    let previous = rewriter.rewrite(&previous.text);
    if understanding.follow_up == FollowUp::No {
        let answer = last_answer(history).map_or_default(|turn| rewriter.rewrite(&turn.text));
        if !shares_keyword(&message, &previous, &answer) {
            return String::new();
        }
    }

    let mut seen: BTreeSet<Key> = keywords(&message).map(stem).collect();
    let related: Vec<&str> = keywords(&Message::parse(&previous))
        .filter(|keyword| seen.insert(stem(keyword)))
        .take(MAX_RELATED_KEYWORDS)
        .collect();
    related.join(" ")
}

fn shares_keyword(message: &Message<'_>, question: &Text, answer: &Text) -> bool {
    let earlier_terms: BTreeSet<Key> = terms(question.span()).chain(terms(answer.span())).collect();
    keywords(message).any(|keyword| {
        let keyword = Text::new(keyword.to_owned());
        terms(keyword.span()).any(|term| earlier_terms.contains(&term))
    })
}

/// The stem of each word, and each pair of Chinese characters.
fn terms(text: Span<'_>) -> impl Iterator<Item = Key> {
    let stems = text
        .tokens
        .iter()
        .filter(|token| token.kind == TokenKind::Word)
        .map(move |token| stem(text.token_text(token)));
    let pairs = text
        .tokens
        .array_windows()
        .filter(|[left, right]| left.kind == TokenKind::Glyph && right.kind == TokenKind::Glyph)
        .map(|[left, right]| left.key.with_word(right.key));
    stems.chain(pairs)
}

/// The words that name something. In Chinese, where a word is one character, the phrases that do.
fn keywords<'a, 'm>(message: &'m Message<'a>) -> Box<dyn Iterator<Item = &'a str> + 'm> {
    if !message.is_chinese() {
        return Box::new(message.content_words().map(|word| word.text));
    }
    Box::new(noun_phrases(&message.words).filter_map(|words| {
        let phrase = message.words.get(words)?;
        let bytes = phrase.first()?.bytes.start..phrase.last()?.bytes.end;
        Some(message.text.source_text(bytes))
    }))
}
