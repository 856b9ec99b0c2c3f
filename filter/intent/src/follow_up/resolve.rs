//! Fills in what a follow-up leaves unsaid.

use std::ops::Range;

use signalbox_protocol::history::History;
use signalbox_protocol::understand::FollowUp;

use super::message::Message;
use super::subject::Subjects;
use super::words::{Word, noun_phrases};
use crate::history::{last_answer, user_turns};
use crate::lexicon::Role;
use crate::rewriter::Rewriter;
use crate::text::{Text, push_separated};

/// A self-contained form of `query`, if the history tells what it refers to.
pub fn resolve(query: &Text, rewriter: &Rewriter, history: &dyn History) -> Option<String> {
    let message = Message::parse(query);
    let newest_first: Vec<Text> = user_turns(history)
        .map(|turn| rewriter.rewrite(&turn.text))
        .collect();
    let earlier: Vec<Message<'_>> = newest_first.iter().rev().map(Message::parse).collect();

    if let Some(words) = message.fragment()
        && words.iter().any(|word| word.role == Role::Content)
    {
        return Fragment::new(&message, words)?.resolve(&earlier);
    }
    if let Some(resolved) = add_subject(&message, &earlier) {
        return Some(resolved);
    }
    // The user named no subject, but the assistant may have.
    let answer = rewriter.rewrite(&last_answer(history)?.text);
    add_subject(&message, &[Message::parse(&answer)])
}

/// A follow-up that only varies an earlier question: "for Android".
struct Fragment<'a> {
    text: &'a str,
    first: &'a Word<'a>,
    last: &'a Word<'a>,
    has_name: bool,
}

impl<'a> Fragment<'a> {
    fn new(message: &Message<'a>, words: &'a [Word<'a>]) -> Option<Self> {
        let first = words.first()?;
        let last = words.last()?;
        Some(Self {
            text: message.text.source_text(first.bytes.start..last.bytes.end),
            first,
            last,
            has_name: words.iter().any(|word| word.is_name),
        })
    }

    fn has_preposition(&self) -> bool {
        self.first.role == Role::Preposition
    }

    /// Varies the last full question, which may itself need its subject filled in.
    fn resolve(&self, earlier: &[Message<'_>]) -> Option<String> {
        let index = earlier
            .iter()
            .rposition(|message| message.follow_up() != FollowUp::Fragment)?;
        let (question, before) = earlier.get(..=index)?.split_last()?;
        match add_subject(question, before) {
            Some(resolved) => self.apply_to(&Message::parse(&Text::new(resolved))),
            None => self.apply_to(question),
        }
    }

    /// Asks `question` again, with this fragment in the place of its counterpart, or else added.
    fn apply_to(&self, question: &Message<'_>) -> Option<String> {
        let counterpart = noun_phrases(&question.words)
            .filter_map(|phrase| self.counterpart(question, phrase))
            .last();
        if let Some(bytes) = counterpart {
            return Some(splice(question, bytes, &[self.text]));
        }
        if question.is_long || question.is_chinese() {
            return Some(prepend(question, self.text));
        }
        let separator = if self.has_preposition() { " " } else { ", " };
        append(question, separator, self.text)
    }

    /// The bytes of `question` to replace, if the noun phrase at `words` is what this varies.
    fn counterpart(&self, question: &Message<'_>, words: Range<usize>) -> Option<Range<usize>> {
        let before = question.words.get(..words.start)?;
        let preposition = before
            .iter()
            .rfind(|word| word.role != Role::Article)
            .filter(|word| word.role == Role::Preposition);
        let phrase = question.words.get(words)?;
        let noun = phrase.last()?;

        // In "iOS 17 devices" and "iOS上", a name takes the place of the name alone.
        let name = phrase.iter().take_while(|word| is_name_or_number(word));
        let name_end = if self.has_name { name.last() } else { None };
        let both_are_names = name_end.is_some();

        let first_replaced = if self.has_preposition() {
            preposition.filter(|word| both_are_names || word.is(self.first.text))?
        } else {
            let shares_noun = self.last.text.is_ascii() && noun.stem() == self.last.stem();
            let corresponds = shares_noun || (both_are_names && preposition.is_some());
            phrase.first().filter(|_| corresponds)?
        };
        let last_replaced = name_end.unwrap_or(noun);
        Some(first_replaced.bytes.start..last_replaced.bytes.end)
    }
}

fn is_name_or_number(word: &Word<'_>) -> bool {
    word.is_name || word.text.starts_with(|first: char| first.is_ascii_digit())
}

/// Names the subject that the `earlier` messages left in focus, if `message` is a follow-up.
fn add_subject(message: &Message<'_>, earlier: &[Message<'_>]) -> Option<String> {
    if message.follow_up() == FollowUp::No {
        return None;
    }
    let mut subjects = Subjects::default();
    for earlier_message in earlier {
        subjects.observe(earlier_message);
    }
    let pronoun_index = message.unresolved_pronoun();
    let pronoun = pronoun_index.and_then(|index| message.words.get(index));
    let subject = subjects.referent(pronoun.map(|word| word.role), message)?;
    pronoun_index
        .and_then(|index| replace_pronoun(message, index, subject))
        .or_else(|| attach_subject(message, subject))
}

fn replace_pronoun(message: &Message<'_>, index: usize, subject: &str) -> Option<String> {
    let (pronoun, after) = message.words.get(index..)?.split_first()?;
    let next = after.iter().find(|word| word.role != Role::Modifier);
    let precedes_noun = next.is_some_and(Word::is_noun);
    if pronoun.role == Role::Demonstrative && precedes_noun && !message.is_chinese() {
        return None;
    }
    if let [apostrophe, verb, ..] = after
        && apostrophe.text == "'"
        && verb.is_any(&["s", "re"])
    {
        let contraction = pronoun.bytes.start..verb.bytes.end;
        let full_verb = if verb.is("s") { " is" } else { " are" };
        return Some(splice(message, contraction, &[subject, full_verb]));
    }
    let is_possessive =
        pronoun.is_any(&["its", "their", "his"]) || (pronoun.is("her") && precedes_noun);
    let ending = if !is_possessive {
        ""
    } else if subject.ends_with('s') {
        "'"
    } else {
        "'s"
    };
    Some(splice(message, pronoun.bytes.clone(), &[subject, ending]))
}

/// Adds the subject to a message that has no pronoun to replace.
fn attach_subject(message: &Message<'_>, subject: &str) -> Option<String> {
    if message.is_chinese() {
        return Some(prepend(message, subject));
    }
    let separator = match message.last_word()?.role {
        Role::Attribute => " of ",
        Role::Preposition => " ",
        _ => " for ",
    };
    append(message, separator, subject)
}

fn prepend(message: &Message<'_>, text: &str) -> String {
    splice(message, 0..0, &[text, " "])
}

/// Inserts `text` before the closing punctuation.
fn append(message: &Message<'_>, separator: &str, text: &str) -> Option<String> {
    let end = message.last_word()?.bytes.end;
    Some(splice(message, end..end, &[separator, text]))
}

/// The message, with `pieces` in the place of `bytes`.
fn splice(message: &Message<'_>, bytes: Range<usize>, pieces: &[&str]) -> String {
    let text = message.text;
    let text_end = text.tokens.last().map_or_default(|token| token.end);
    let mut spliced = text.source_text(0..bytes.start).to_owned();
    for piece in pieces {
        push_separated(&mut spliced, piece);
    }
    push_separated(&mut spliced, text.source_text(bytes.end..text_end));
    spliced
}
