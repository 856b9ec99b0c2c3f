use foldhash::HashMap;

use super::terms;

/// A domain's own words and phrases, which a search takes literally and weighs more.
#[derive(Debug, Clone, Default)]
pub struct TermList {
    by_first_term: HashMap<String, Vec<Vec<String>>>,
}

impl TermList {
    /// Analyses each phrase.
    pub fn new(phrases: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut list = Self::default();
        for phrase in phrases {
            let phrase = terms(phrase.as_ref());
            if let Some(first) = phrase.first() {
                let same_start = list.by_first_term.entry(first.clone()).or_default();
                same_start.push(phrase);
            }
        }
        list
    }

    /// The length of the longest phrase that starts `terms`, or zero.
    pub(crate) fn longest_match(&self, terms: &[String]) -> usize {
        let Some(phrases) = terms
            .first()
            .and_then(|first| self.by_first_term.get(first))
        else {
            return 0;
        };
        let matching = phrases.iter().filter(|phrase| terms.starts_with(phrase));
        matching.map(Vec::len).max().unwrap_or(0)
    }
}
