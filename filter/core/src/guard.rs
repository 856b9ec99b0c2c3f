//! Deny patterns.

use regex::RegexSet;
use signalbox_protocol::policy::Deny;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::conversation::{Conversation, Results, write_structure};

use crate::mask::narrow;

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
        let instructions = conversation.instructions.iter();
        for message in instructions.chain(&conversation.messages) {
            text.clear();
            conversation.write_text(message, Results::Whole, &mut text);
            self.search(&text, conversation.is_from_user(message))?;
        }
        text.clear();
        for schema in &conversation.schemas {
            write_structure(*schema, &mut text);
        }
        self.search(&text, false)
    }

    /// Searches `text` as it is, and with any full-width characters as ASCII.
    fn search(&self, text: &str, from_user: bool) -> Result<(), Refusal> {
        self.search_literally(text, from_user)?;
        let narrowed = narrow(text);
        if narrowed.len() != text.len() {
            self.search_literally(&narrowed, from_user)?;
        }
        Ok(())
    }

    fn search_literally(&self, text: &str, from_user: bool) -> Result<(), Refusal> {
        // Finding out which patterns match costs more than finding that none does.
        if !self.patterns.is_match(text) {
            return Ok(());
        }
        for position in self.patterns.matches(text) {
            if let Some(rule) = self.rules.get(position)
                && (from_user || !rule.user_only)
            {
                return Err(Refusal::new(Cause::Denied, &rule.message));
            }
        }
        Ok(())
    }
}
