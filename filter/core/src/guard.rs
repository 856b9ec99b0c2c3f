//! Deny patterns.

use regex::RegexSet;
use signalbox_protocol::policy::Deny;
use signalbox_protocol::refusal::{Cause, Refusal};

use crate::mask::narrow;
use signalbox_wire::conversation::{Conversation, Results, write_structure};

/// A policy's deny patterns, compiled to run in one pass.
#[derive(Debug)]
pub struct Guard {
    rules: Vec<Deny>,
    patterns: RegexSet,
}

impl Guard {
    /// Compiles `rules`.
    pub fn new(rules: &[Deny]) -> Result<Self, regex::Error> {
        Ok(Self {
            rules: rules.to_vec(),
            patterns: RegexSet::new(rules.iter().map(|rule| &rule.pattern))?,
        })
    }

    /// Searches every turn, not only the newest, since the client writes the history too.
    pub fn check(&self, conversation: &Conversation<'_>) -> Result<(), Refusal> {
        if self.rules.is_empty() {
            return Ok(());
        }
        let mut text = String::new();
        for message in conversation
            .instructions
            .iter()
            .chain(&conversation.messages)
        {
            text.clear();
            conversation.write_text(message, Results::Whole, &mut text);
            self.search(&text, conversation.is_from_user(message))?;
        }
        text.clear();
        conversation
            .schemas
            .iter()
            .for_each(|schema| write_structure(*schema, &mut text));
        self.search(&text, false)
    }

    fn search(&self, text: &str, from_user: bool) -> Result<(), Refusal> {
        let narrowed = narrow(text);
        let forms = [
            Some(text),
            Some(&*narrowed).filter(|narrowed| narrowed.len() != text.len()),
        ];
        let matches = forms
            .into_iter()
            .flatten()
            .filter(|form| self.patterns.is_match(form))
            .flat_map(|form| self.patterns.matches(form));
        match matches
            .filter_map(|rule| self.rules.get(rule))
            .find(|rule| from_user || !rule.user_only)
        {
            Some(rule) => Err(Refusal::new(Cause::Denied, &rule.message)),
            None => Ok(()),
        }
    }
}
