//! Normalisation, the glossary and regex rewrites.

use regex::Regex;
use signalbox_protocol::understand::parts::{Blob, LoadError, Part, RewriterPart};

use crate::excerpt::head_and_tail;
use crate::lexicon;
use crate::phrases::Phrases;
use crate::text::{Text, normalise, push_separated};

/// No rewrite makes a query longer than this.
const MAX_QUERY_BYTES: usize = 4096;
/// Set in the value of an alias such as `IT` or `US`, which in lower case is a common word.
const CAPITALS_ONLY: u32 = 1 << 30;

/// A glossary, encoded for a [`RewriterPart`].
#[derive(Debug)]
pub struct Glossary {
    /// The aliases, each with the offset of its term in `terms`.
    pub aliases: Blob,
    /// The terms, one a line.
    pub terms: String,
}

impl Glossary {
    /// Encodes pairs of alias and term.
    pub fn new<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut terms = String::new();
        let mut protected_terms = Vec::new();
        let mut aliases = Vec::new();
        for (alias, term) in entries {
            let offset = terms.len() as u32;
            terms.push_str(&normalise(term).replace('\n', " "));
            terms.push('\n');
            // A term that contains its alias maps to itself, or "pay service" would become "pay
            // service service".
            if term.to_lowercase().contains(&alias.to_lowercase()) {
                protected_terms.push((term, offset));
            }
            let is_acronym = alias.bytes().all(|byte| byte.is_ascii_uppercase());
            if is_acronym && lexicon::contains(alias) {
                aliases.push((alias, offset | CAPITALS_ONLY));
            } else {
                aliases.push((alias, offset));
            }
        }
        Self {
            aliases: Phrases::new(protected_terms.into_iter().chain(aliases)).into_blob(),
            terms,
        }
    }
}

#[derive(Debug)]
struct Substitution {
    pattern: Regex,
    replacement: String,
}

/// Rewrites a message into the query that is classified and searched for.
#[derive(Debug, Default)]
pub struct Rewriter {
    aliases: Phrases,
    terms: String,
    substitutions: Vec<Substitution>,
    resolves_follow_ups: bool,
    has_llm: bool,
}

impl Rewriter {
    /// Loads the bundle's part.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        let part = RewriterPart::decode(bytes)?;
        let mut substitutions = Vec::new();
        for (pattern, replacement) in part.patterns {
            let pattern =
                Regex::new(&pattern).map_err(|error| LoadError::Damaged(error.to_string()))?;
            substitutions.push(Substitution {
                pattern,
                replacement,
            });
        }
        lexicon::preload();
        Ok(Self {
            aliases: Phrases::from_blob(part.aliases),
            terms: part.terms,
            substitutions,
            resolves_follow_ups: part.follow_ups,
            has_llm: part.llm,
        })
    }

    /// Does all the rewriting that needs no history.
    pub fn rewrite(&self, message: &str) -> Text {
        let mut query = normalise(&head_and_tail(message));
        limit_length(&mut query);
        for substitution in &self.substitutions {
            if substitution.pattern.is_match(&query) {
                let replacement = substitution.replacement.as_str();
                query = normalise(&substitution.pattern.replace_all(&query, replacement));
                limit_length(&mut query);
            }
        }
        let text = Text::new(query);
        match self.replace_aliases(&text) {
            Some(replaced) => Text::new(replaced),
            None => text,
        }
    }

    /// The text with the glossary applied, unless that changes nothing.
    fn replace_aliases(&self, text: &Text) -> Option<String> {
        let whole = text.span();
        let mut replaced = String::new();
        let mut copied_to = 0;
        for found in self.aliases.find_all(whole.tokens) {
            let alias = whole.slice(found.tokens);
            let term = self.term_at(found.value & !CAPITALS_ONLY)?;
            let is_common_word =
                found.value & CAPITALS_ONLY != 0 && alias.as_str().contains(char::is_lowercase);
            if is_common_word || replaced.len().saturating_add(term.len()) >= MAX_QUERY_BYTES {
                continue;
            }
            let before = whole.source_text(copied_to..alias.tokens.first()?.start);
            push_separated(&mut replaced, before);
            push_separated(&mut replaced, term);
            copied_to = alias.tokens.last()?.end;
        }
        if copied_to == 0 {
            return None;
        }
        let rest = whole.source_text(copied_to..text.as_str().len());
        push_separated(&mut replaced, rest);
        Some(replaced)
    }

    fn term_at(&self, offset: u32) -> Option<&str> {
        self.terms.get(offset as usize..)?.lines().next()
    }

    pub(crate) fn resolves_follow_ups(&self) -> bool {
        self.resolves_follow_ups
    }

    pub(crate) fn has_llm(&self) -> bool {
        self.has_llm
    }
}

fn limit_length(query: &mut String) {
    query.truncate(query.floor_char_boundary(MAX_QUERY_BYTES));
}
