//! Normalisation, the glossary and regex rewrites.

use regex::Regex;
use signalbox_protocol::understand::parts::{Blob, LoadError, Part, RewriterPart};

use super::phrases::Phrases;
use super::table::Table;
use super::text::{Text, normalise};
use super::{excerpt, follow_up};

/// No rewrite makes a query longer than this many bytes.
const LONGEST_QUERY: usize = 4096;
/// Set in the value of an alias such as `IT` or `US`, which in lower case is an everyday word.
const CAPITALS_ONLY: u32 = 1 << 30;

/// Rewrites a message into the query that is classified and searched for.
#[derive(Debug, Default)]
pub struct Rewriter {
    aliases: Phrases,
    terms: String,
    patterns: Vec<(Regex, String)>,
    follow_ups: bool,
    llm: bool,
}

/// Encodes pairs of alias and term as a [`RewriterPart`]'s `aliases` and `terms`.
pub fn glossary<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> (Blob, String) {
    let mut terms = String::new();
    let (mut expansions, mut aliases) = (Vec::new(), Vec::new());
    for (alias, term) in entries {
        let offset = terms.len() as u32;
        terms.push_str(&normalise(term).replace('\n', " "));
        terms.push('\n');
        // A term that contains its alias maps to itself, or "pay service" would become "pay service
        // service".
        if term.to_lowercase().contains(&alias.to_lowercase()) {
            expansions.push((term, offset));
        }
        let is_acronym = alias.bytes().all(|byte| byte.is_ascii_uppercase())
            && follow_up::is_everyday_word(alias);
        aliases.push((
            alias,
            if is_acronym {
                offset | CAPITALS_ONLY
            } else {
                offset
            },
        ));
    }
    (
        Phrases::new(expansions.into_iter().chain(aliases)).into_blob(),
        terms,
    )
}

impl Rewriter {
    /// Loads the bundle's part.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        let RewriterPart {
            aliases,
            terms,
            patterns,
            follow_ups,
            llm,
        } = RewriterPart::decode(bytes)?;
        let patterns = patterns
            .into_iter()
            .map(|(pattern, replacement)| Ok((Regex::new(&pattern)?, replacement)));
        let patterns = patterns
            .collect::<Result<_, regex::Error>>()
            .map_err(|it| LoadError::Damaged(it.to_string()))?;
        follow_up::prepare();
        Ok(Self {
            aliases: Phrases(Table(aliases)),
            terms,
            patterns,
            follow_ups,
            llm,
        })
    }

    /// All rewriting that needs no history.
    pub fn rewrite(&self, message: &str) -> Text {
        let mut query = normalise(&excerpt::ends(message));
        for (pattern, replacement) in &self.patterns {
            query.truncate(query.floor_char_boundary(LONGEST_QUERY));
            if pattern.is_match(&query) {
                query = normalise(&pattern.replace_all(&query, replacement.as_str()));
            }
        }
        query.truncate(query.floor_char_boundary(LONGEST_QUERY));
        let text = Text::new(query);
        self.replace_aliases(&text).map_or(text, Text::new)
    }

    fn replace_aliases(&self, text: &Text) -> Option<String> {
        let view = text.view();
        let mut replaced = String::new();
        let mut copied = 0;
        for (tokens, value) in self.aliases.find(view.tokens) {
            let alias = view.slice(tokens);
            let term = self
                .terms
                .get((value & !CAPITALS_ONLY) as usize..)?
                .lines()
                .next()?;
            let is_everyday_word =
                value & CAPITALS_ONLY != 0 && alias.as_str().contains(char::is_lowercase);
            if !is_everyday_word && replaced.len().saturating_add(term.len()) < LONGEST_QUERY {
                join(
                    &mut replaced,
                    view.between(copied..alias.tokens.first()?.start),
                );
                join(&mut replaced, term);
                copied = alias.tokens.last()?.end;
            }
        }
        (copied > 0).then(|| {
            join(&mut replaced, view.between(copied..text.as_str().len()));
            replaced
        })
    }

    pub(super) fn resolves_follow_ups(&self) -> bool {
        self.follow_ups
    }

    pub(super) fn has_llm(&self) -> bool {
        self.llm
    }
}

/// Appends `more`, with a space if two Latin words would otherwise run together, as they can amid
/// Chinese.
pub(super) fn join(text: &mut String, more: &str) {
    let is_letter = |letter: char| letter.is_ascii_alphanumeric();
    if text.ends_with(is_letter) && more.starts_with(is_letter) {
        text.push(' ');
    }
    text.push_str(more);
}
