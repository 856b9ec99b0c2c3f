//! Tags the words of a message, and finds its noun phrases.

use std::ops::Range;

use crate::lexicon::{self, Entry, Role};
use crate::phrases::splits_identifier;
use crate::table::Key;
use crate::text::{Span, Token, TokenKind};

/// In a shorter word, such as "reply" or "speed", the ending is no suffix.
const MIN_SUFFIXED_BYTES: usize = 6;

/// A word, an identifier, an idiom or a symbol.
#[derive(Debug, Clone)]
pub struct Word<'a> {
    pub text: &'a str,
    pub bytes: Range<usize>,
    pub role: Role,
    /// Whether it is written like a name: "Android", "iOS".
    pub is_name: bool,
}

impl Word<'_> {
    /// Whether it is `other`, whatever its letter case.
    pub fn is(&self, other: &str) -> bool {
        self.text.eq_ignore_ascii_case(other)
    }

    pub fn is_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|choice| self.is(choice))
    }

    pub fn stem(&self) -> Key {
        stem(self.text)
    }

    pub fn is_noun(&self) -> bool {
        matches!(self.role, Role::Content | Role::Attribute)
    }

    pub fn is_symbol(&self) -> bool {
        !self.text.starts_with(char::is_alphanumeric)
    }

    fn ends_sentence(&self) -> bool {
        self.role == Role::ClauseBreak && self.is_symbol() && self.text != ","
    }
}

/// The same key for a word's singular and plural.
pub fn stem(word: &str) -> Key {
    Key::of(word.trim_suffix('s'))
}

/// Groups tokens into words, and gives each its role.
pub fn tag(text: Span<'_>) -> Vec<Word<'_>> {
    let mut words: Vec<Word<'_>> = Vec::with_capacity(text.tokens.len());
    let mut start = 0;
    while let Some(token) = text.tokens.get(start) {
        let entry = word_at(text.tokens, start, token);
        let spelling = text.slice(start..entry.end).as_str();
        let previous = words.last();
        let is_name = is_name(spelling, entry.role, previous);
        let role = if is_name {
            Role::Content
        } else {
            role_in_context(spelling, entry.role, previous)
        };
        words.push(Word {
            text: spelling,
            bytes: token.start..token.start.saturating_add(spelling.len()),
            role,
            is_name,
        });
        start = entry.end;
    }
    tag_main_verb(&mut words);
    words
}

/// The extent and the usual role of the word whose `first` token is at `start`.
fn word_at(tokens: &[Token], start: usize, first: &Token) -> Entry {
    let mut end = start.saturating_add(1);
    if first.kind == TokenKind::Symbol {
        let role = if ",.;:?!。\n".contains(first.first) {
            Role::ClauseBreak
        } else {
            Role::Stopword
        };
        return Entry { role, end };
    }
    if let Some(entry) = lexicon::lookup(tokens, start) {
        return entry;
    }
    while splits_identifier(tokens, end) {
        end = end.saturating_add(1);
    }
    Entry {
        role: Role::Content,
        end,
    }
}

fn is_name(spelling: &str, role: Role, previous: Option<&Word<'_>>) -> bool {
    let has_capital = spelling.bytes().any(|byte| byte.is_ascii_uppercase());
    match role {
        Role::Content => has_capital,
        Role::Attribute | Role::Verb | Role::Modifier => {
            has_capital && previous.is_some_and(|word| !word.ends_sentence())
        }
        _ => matches!(spelling, "US" | "IT" | "WHO"),
    }
}

/// Corrects a word's role by the word before it and by its ending.
fn role_in_context(word: &str, role: Role, previous: Option<&Word<'_>>) -> Role {
    let Some(previous) = previous else {
        return role;
    };
    if !word.is_ascii() {
        return role;
    }
    let follows_article = previous.role == Role::Article;
    let follows_subject = previous.role == Role::Participant
        || previous.is_any(&["it", "they", "he", "she", "please"]);
    match role {
        Role::Verb if follows_article => Role::Attribute,
        Role::Content | Role::Attribute if follows_subject => Role::Verb,
        Role::Content if has_suffix(word, "ly") => Role::Modifier,
        Role::Content if has_suffix(word, "ed") && !follows_article => Role::Verb,
        Role::Demonstrative if previous.is_noun() && word.eq_ignore_ascii_case("that") => {
            Role::ClauseBreak
        }
        _ => role,
    }
}

fn has_suffix(word: &str, suffix: &str) -> bool {
    word.len() >= MIN_SUFFIXED_BYTES && word.ends_with(suffix)
}

/// "How much does a wolfhound weigh?" must have a verb after its "does", and with no other it is
/// the last noun.
fn tag_main_verb(words: &mut [Word<'_>]) {
    let after_auxiliary = words
        .iter_mut()
        .skip_while(|word| !word.is_any(&["do", "does", "did"]))
        .skip(1);
    let mut has_subject = false;
    let mut last_noun = None;
    for word in after_auxiliary {
        if matches!(word.role, Role::ClauseBreak | Role::Preposition) {
            break;
        }
        if word.role == Role::Verb || word.is_any(&["do", "have", "not", "t"]) {
            return;
        }
        if word.is_noun() {
            if has_subject {
                last_noun = Some(word);
            }
            has_subject = true;
        }
    }
    if let Some(verb) = last_noun
        && !verb.is_name
    {
        verb.role = Role::Verb;
    }
}

/// The runs of nouns that name something: "throat cancer", "Museum of Modern Art", "限流插件".
pub fn noun_phrases<'a>(words: &'a [Word<'_>]) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut end = 0;
    std::iter::from_fn(move || {
        let mut rest = words.iter().enumerate().skip(end);
        let (start, _) = rest.find(|(_, word)| word.role == Role::Content)?;
        let mut last = start;
        while let Some(count) = continuation(words.get(last..)?) {
            last = last.saturating_add(count);
        }
        end = last.saturating_add(1);
        Some(start..end)
    })
}

/// How many more words join a noun phrase that so far ends with the first of `words`.
fn continuation(words: &[Word<'_>]) -> Option<usize> {
    match words {
        [_, next, ..] if next.role == Role::Content => Some(1),
        [_, link, next, ..] if link.role == Role::Attribute && next.role == Role::Content => {
            Some(2)
        }
        [last, link, next, ..]
            if last.is_name && next.is_name && link.is_any(&["of", "and", "&", "the"]) =>
        {
            Some(2)
        }
        _ => None,
    }
}
