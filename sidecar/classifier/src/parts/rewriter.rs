//! Builds the rewriter's part: the glossary and the regex rewrites.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Deserialize;
use signalbox_files::{FileError, read_rows, unknown_name};
use signalbox_intent::Glossary;
use signalbox_intent::text::normalise;
use signalbox_protocol::understand::parts::RewriterPart;

use super::pattern;
use crate::config::{FilesOr, RewriteConfig};
use crate::error::{Error, Result};

/// Each file that is read is added to `files`.
pub fn build(
    config: &RewriteConfig,
    base_dir: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<RewriterPart> {
    let glossary = read_glossary(&config.glossary, base_dir, files)?;
    let mut patterns = Vec::new();
    for (index, rewrite) in config.patterns.iter().enumerate() {
        let pointer = format!("rewrite/patterns/{index}");
        let regex = pattern::compile(&rewrite.pattern, &format!("{pointer}/match"))?;
        check_groups(&regex, &rewrite.replace)
            .map_err(|cause| Error::config(format!("{pointer}/replace"), cause))?;
        patterns.push((regex.as_str().to_owned(), rewrite.replace.clone()));
    }
    Ok(RewriterPart {
        aliases: glossary.aliases,
        terms: glossary.terms,
        patterns,
        follow_ups: config.follow_ups,
        llm: config.llm.is_some(),
    })
}

/// A group that does not exist would be replaced by nothing, in silence.
fn check_groups(regex: &Regex, replacement: &str) -> Result<(), String> {
    let numbers = (0..regex.captures_len()).map(|group| group.to_string());
    let names = regex.capture_names().flatten().map(str::to_owned);
    let groups: Vec<String> = numbers.chain(names).collect();
    for reference in replacement.replace("$$", "").split('$').skip(1) {
        let name: String = reference
            .trim_start_matches('{')
            .chars()
            .take_while(|&letter| letter.is_ascii_alphanumeric() || letter == '_')
            .collect();
        if !name.is_empty() && !groups.contains(&name) {
            return Err(format!(
                "{}; write `${{1}}` before a letter, and `$$` for a dollar",
                unknown_name("group", &name, &groups)
            ));
        }
    }
    Ok(())
}

fn read_glossary(
    source: &FilesOr<String>,
    base_dir: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<Glossary> {
    let mut builder = GlossaryBuilder::default();
    match source {
        FilesOr::Inline(inline) => {
            for (alias, term) in inline.iter().cloned() {
                let pointer = format!("rewrite/glossary/{alias}");
                builder
                    .add(Entry { alias, term })
                    .map_err(|cause| Error::config(pointer, cause))?;
            }
        }
        FilesOr::Files(names) => {
            for name in &names.0 {
                let path = base_dir.join(name);
                for row in read_rows(&path, &["alias", "term"])? {
                    builder
                        .add(row.value)
                        .map_err(|cause| FileError::at(&path, row.line, cause))?;
                }
                files.push(path);
            }
        }
    }
    Ok(builder.build())
}

#[derive(Deserialize)]
struct Entry {
    alias: String,
    term: String,
}

#[derive(Default)]
struct GlossaryBuilder {
    entries: Vec<Entry>,
    /// Each entry's position, by its normalised alias in lower case.
    positions: HashMap<String, usize>,
}

impl GlossaryBuilder {
    /// An entry may be repeated, but an alias cannot stand for two terms.
    fn add(&mut self, entry: Entry) -> Result<(), String> {
        let Entry { alias, term } = &entry;
        let key = normalise(alias).to_lowercase();
        if key.is_empty() {
            return Err(format!("the alias of `{term}` is empty"));
        }
        let Some(&position) = self.positions.get(&key) else {
            self.positions.insert(key, self.entries.len());
            self.entries.push(entry);
            return Ok(());
        };
        let earlier = &self.entries[position].term;
        if earlier != term {
            return Err(format!("`{alias}` already stands for `{earlier}`"));
        }
        Ok(())
    }

    fn build(&self) -> Glossary {
        let entries = self.entries.iter();
        Glossary::new(entries.map(|entry| (entry.alias.as_str(), entry.term.as_str())))
    }
}
