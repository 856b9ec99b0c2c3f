//! Tracks what a conversation is about.

use std::ops::Range;

use signalbox_protocol::understand::FollowUp;

use super::message::Message;
use super::words::{Word, noun_phrases};
use crate::lexicon::Role;
use crate::table::Key;

/// A longer phrase is pasted text and no subject.
const MAX_PHRASE_BYTES: usize = 80;

/// What the main phrase of a message that stands on its own gains.
const MAIN_SALIENCE: f32 = 1.0;
/// What any other phrase gains.
const MENTION_SALIENCE: f32 = 0.25;
/// What the subject in focus gains when a follow-up carries on with it.
const FOLLOW_UP_SALIENCE: f32 = 0.3;
/// What is left of a subject's salience when a message brings up another.
const SALIENCE_DECAY: f32 = 0.4;
/// The salience that never leaves the subject with which the conversation opened.
const OPENING_SALIENCE: f32 = 0.45;

/// The subjects that a conversation has brought up, each as salient as it is recent and dwelt upon.
#[derive(Debug, Default)]
pub struct Subjects<'a>(Vec<Subject<'a>>);

impl<'a> Subjects<'a> {
    /// Takes in the next message.
    pub fn observe(&mut self, message: &Message<'a>) {
        let mentions: Vec<Subject<'a>> = noun_phrases(&message.words)
            .filter_map(|words| Subject::parse(message, words))
            .collect();
        let is_opening = self.0.is_empty();
        let mut main_index = None;
        if is_opening || message.follow_up() == FollowUp::No {
            main_index = most_prominent(&mentions);
        } else {
            self.reinforce_focus();
        }
        if main_index.is_some() {
            for subject in &mut self.0 {
                subject.salience *= SALIENCE_DECAY;
            }
        }
        for (index, mut mention) in mentions.into_iter().enumerate() {
            if main_index == Some(index) {
                mention.salience = MAIN_SALIENCE;
                mention.is_opening = is_opening;
            }
            self.merge(mention);
        }
    }

    fn reinforce_focus(&mut self) {
        let subjects = self.0.iter_mut();
        if let Some(focus) = subjects.max_by(|a, b| a.score(None).total_cmp(&b.score(None))) {
            focus.salience += FOLLOW_UP_SALIENCE;
        }
    }

    /// "the College" is "the US Electoral College" again, but "lung cancer" is not "throat cancer".
    fn merge(&mut self, mention: Subject<'a>) {
        let mut subjects = self.0.iter_mut();
        match subjects.find(|known| mention.is_covered_by(&known.stems)) {
            Some(known) => known.salience += mention.salience,
            None => self.0.push(mention),
        }
    }

    /// The subject that a pronoun, or a message with none, most likely means. It is not one that
    /// `message` names.
    pub fn referent(&self, pronoun: Option<Role>, message: &Message<'_>) -> Option<&'a str> {
        let named: Vec<Key> = message.content_words().map(Word::stem).collect();
        self.0
            .iter()
            .filter(|subject| !subject.is_covered_by(&named))
            .max_by(|a, b| a.score(pronoun).total_cmp(&b.score(pronoun)))
            .map(|subject| subject.phrase)
    }
}

/// The position of a message's main phrase. Of two that are as prominent, it is the earlier.
fn most_prominent(mentions: &[Subject<'_>]) -> Option<usize> {
    let last_first = mentions.iter().enumerate().rev();
    let (index, _) = last_first.max_by(|(_, a), (_, b)| a.prominence.total_cmp(&b.prominence))?;
    Some(index)
}

#[derive(Debug)]
struct Subject<'a> {
    phrase: &'a str,
    stems: Vec<Key>,
    is_name: bool,
    /// Whether it is like "the album", which is likely to be a part of the subject in focus rather
    /// than a new one.
    is_part: bool,
    /// Whether the conversation opened with it.
    is_opening: bool,
    /// Ranks it within the message that first named it.
    prominence: f32,
    /// Ranks it within the conversation.
    salience: f32,
}

impl<'a> Subject<'a> {
    /// The noun phrase at these positions of the message, with its article.
    fn parse(message: &Message<'a>, positions: Range<usize>) -> Option<Self> {
        let before = message.words.get(..positions.start)?;
        let mut before = before.iter().rev().peekable();
        let article = before.next_if(|word| word.role == Role::Article);
        let words = message.words.get(positions)?;
        let start = article.or(words.first())?.bytes.start;
        let phrase = message.text.source_text(start..words.last()?.bytes.end);
        if phrase.len() > MAX_PHRASE_BYTES {
            return None;
        }
        let is_name = words.iter().any(|word| word.is_name);
        let is_definite = article.is_some_and(|word| word.is("the"));
        let form_score = f32::from(is_name) + f32::from(article.is_some()) / 2.0;
        Some(Self {
            phrase,
            stems: words.iter().map(Word::stem).collect(),
            is_name,
            is_part: is_definite && !is_name && words.len() == 1,
            is_opening: false,
            prominence: length_score(words) + position_score(before.next()) + form_score,
            salience: MENTION_SALIENCE,
        })
    }

    fn is_covered_by(&self, stems: &[Key]) -> bool {
        self.stems.iter().all(|stem| stems.contains(stem))
    }

    /// How well it would stand in for a pronoun of this role.
    fn score(&self, pronoun: Option<Role>) -> f32 {
        const NAME_BONUS: f32 = 1.0;
        const PLURAL_BONUS: f32 = 0.2;
        /// A message without even a pronoun leans more on what the conversation opened with.
        const IMPLICIT_OPENING_FACTOR: f32 = 1.25;

        let salience = self.salience;
        let opening = f32::from(self.is_opening) * OPENING_SALIENCE;
        let is_plural = self.phrase.ends_with('s');
        match pronoun {
            Some(Role::PersonPronoun) if self.is_name => salience + 2.0 * opening + NAME_BONUS,
            Some(Role::PluralPronoun) if is_plural => salience + opening + PLURAL_BONUS,
            Some(Role::PluralPronoun) if !self.is_name => salience / 2.0 + opening,
            Some(_) => salience + opening,
            None if self.is_part => salience / 2.0 + opening,
            None => salience + IMPLICIT_OPENING_FACTOR * opening,
        }
    }
}

/// A longer phrase is more likely the subject, though gerunds and numbers add little.
fn length_score(words: &[Word<'_>]) -> f32 {
    const MAX_SCORED_WORDS: usize = 3;
    const NOUN_SCORE: f32 = 0.5;
    const WEAK_WORD_SCORE: f32 = 0.1;

    let mut score = 0.0;
    for word in words.iter().take(MAX_SCORED_WORDS) {
        let is_weak = word.text.ends_with("ing") || !word.text.contains(char::is_alphabetic);
        score += if is_weak { WEAK_WORD_SCORE } else { NOUN_SCORE };
    }
    score
}

/// A phrase after "about" is a topic, and one after "on" is only a circumstance.
fn position_score(previous: Option<&Word<'_>>) -> f32 {
    const CIRCUMSTANCE_WORDS: [&str; 7] = ["in", "on", "at", "to", "from", "for", "with"];
    const CIRCUMSTANCE_SCORE: f32 = -1.2;
    const TOPIC_SCORE: f32 = 0.5;

    match previous {
        Some(word) if word.is_any(&CIRCUMSTANCE_WORDS) => CIRCUMSTANCE_SCORE,
        Some(word) if word.is_any(&["of", "about"]) => TOPIC_SCORE,
        _ => 0.0,
    }
}
