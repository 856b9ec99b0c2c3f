//! Works out what a conversation is about.

use std::ops::Range;

use signalbox_protocol::understand::FollowUp;

use super::Message;
use super::lexicon::Role;
use super::words::{Word, noun_phrases};
use crate::table::Key;

/// What is left of a subject's salience when a message brings up another.
const FADING: f32 = 0.4;
/// The salience that never leaves the subject with which the conversation opened.
const OPENING: f32 = 0.45;
/// What a phrase gains when it is not the main one of a message that stands on its own.
const ASIDE: f32 = 0.25;
/// What the subject in focus gains when a follow-up carries on with it.
const CARRIED: f32 = 0.3;
/// A longer phrase is pasted text and no subject.
const LONGEST: usize = 80;

#[derive(Debug)]
struct Subject<'a> {
    phrase: &'a str,
    stems: Vec<Key>,
    is_name: bool,
    /// Whether it is like "the album", which is likely to be a part of the subject in focus rather
    /// than a new one.
    is_part: bool,
    salience: f32,
    is_opening: bool,
}

impl Subject<'_> {
    /// How well it would stand in for a pronoun of this role.
    fn fit(&self, pronoun: Option<Role>) -> f32 {
        let opening = if self.is_opening { OPENING } else { 0.0 };
        match pronoun {
            Some(Role::Person) if self.is_name => self.salience + 2.0 * opening + 1.0,
            Some(Role::Things) if self.phrase.ends_with('s') => self.salience + opening + 0.2,
            Some(Role::Things) if !self.is_name => self.salience / 2.0 + opening,
            Some(_) => self.salience + opening,
            None if self.is_part => self.salience / 2.0 + opening,
            None => self.salience + 1.25 * opening,
        }
    }
}

/// The subjects that a conversation has brought up, each as salient as it is recent and dwelt upon.
#[derive(Debug, Default)]
pub struct Subjects<'a>(Vec<Subject<'a>>);

impl<'a> Subjects<'a> {
    /// Takes in the next message.
    pub fn hear(&mut self, message: &Message<'a>) {
        let mut phrases: Vec<_> = noun_phrases(&message.words)
            .filter_map(|at| Subject::at(message, at))
            .collect();
        let is_opening = self.0.is_empty();
        let leads = is_opening || message.follow_up() == FollowUp::No;
        if !leads {
            if let Some(focus) = self
                .0
                .iter_mut()
                .max_by(|a, b| a.fit(None).total_cmp(&b.fit(None)))
            {
                focus.salience += CARRIED;
            }
        } else if !phrases.is_empty() {
            self.0
                .iter_mut()
                .for_each(|subject| subject.salience *= FADING);
        }
        let main = phrases
            .iter()
            .enumerate()
            .rev()
            .max_by(|a, b| a.1.salience.total_cmp(&b.1.salience))
            .map(|it| it.0);
        for (at, mut phrase) in phrases.drain(..).enumerate() {
            let is_main = leads && main == Some(at);
            phrase.salience = if is_main { 1.0 } else { ASIDE };
            phrase.is_opening = is_opening && is_main;
            // "the College" is "the US Electoral College" again, but "lung cancer" is not "throat
            // cancer".
            match self
                .0
                .iter_mut()
                .find(|known| phrase.stems.iter().all(|stem| known.stems.contains(stem)))
            {
                Some(known) => known.salience += phrase.salience,
                None => self.0.push(phrase),
            }
        }
    }

    /// The subject that a pronoun, or a message with none, most likely means. It is not one that
    /// `message` names.
    pub fn meant(&self, pronoun: Option<Role>, message: &Message<'_>) -> Option<&'a str> {
        let named: Vec<Key> = message
            .words
            .iter()
            .filter(|word| word.role == Role::Content)
            .map(Word::stem)
            .collect();
        let unnamed = self
            .0
            .iter()
            .filter(|subject| !subject.stems.iter().all(|stem| named.contains(stem)));
        unnamed
            .max_by(|a, b| a.fit(pronoun).total_cmp(&b.fit(pronoun)))
            .map(|subject| subject.phrase)
    }
}

impl<'a> Subject<'a> {
    /// The phrase at these words, with a salience that ranks it within its message.
    fn at(message: &Message<'a>, at: Range<usize>) -> Option<Self> {
        let mut before = message.words.get(..at.start)?.iter().rev().peekable();
        let article = before.next_if(|word| word.role == Role::Article);
        let words = message.words.get(at)?;
        let phrase = message
            .text
            .between(article.or(words.first())?.bytes.start..words.last()?.bytes.end);
        let is_name = words.iter().any(|word| word.is_name);
        let weight = |word: &Word<'_>| match word.text {
            text if text.ends_with("ing") || !text.contains(char::is_alphabetic) => 0.1,
            _ => 0.5,
        };
        let place = match before.next() {
            Some(word) if word.is(&["in", "on", "at", "to", "from", "for", "with"]) => -1.2,
            Some(word) if word.is(&["of", "about"]) => 0.5,
            _ => 0.0,
        };
        let form = f32::from(is_name) + f32::from(article.is_some()) / 2.0;
        (phrase.len() <= LONGEST).then(|| Self {
            phrase,
            stems: words.iter().map(Word::stem).collect(),
            is_name,
            is_part: !is_name && words.len() == 1 && article.is_some_and(|word| word.is(&["the"])),
            salience: words.iter().take(3).map(weight).sum::<f32>() + place + form,
            is_opening: false,
        })
    }
}
