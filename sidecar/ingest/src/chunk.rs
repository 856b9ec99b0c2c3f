//! Cuts a document into chunks that follow its structure.
//!
//! A chunk never crosses a heading or a page. Whole blocks are packed while they fit, and only a
//! block that is too large by itself is cut, into even parts, so an edit moves few boundaries and
//! few chunks are embedded again.

mod split;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use self::split::Splitter;
use crate::block::{Block, BlockKind, collapse_whitespace};
use crate::digest::{Digest, digest};
use crate::document::{DocKey, Document};

const MAX_HEADING_BYTES: usize = 400;

/// The unit that is embedded, indexed and returned by a search.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    /// Changes only with its document's key, its heading or its text.
    pub id: u64,
    /// The document's title and the headings above the chunk.
    pub heading: String,
    /// Its text.
    pub text: String,
    /// Its first and last line in the file.
    pub lines: [u32; 2],
    /// Its page in a PDF.
    pub page: Option<u32>,
    /// Its size, heading included.
    pub tokens: u32,
}

impl Chunk {
    /// What is embedded and indexed.
    pub fn indexed_text(&self) -> String {
        if self.heading.is_empty() {
            self.text.clone()
        } else {
            format!("{}\n{}", self.heading, self.text)
        }
    }

    /// The id as users see it: sixteen hex digits.
    pub fn hex_id(&self) -> String {
        format!("{:016x}", self.id)
    }
}

/// Cuts documents into chunks of a limited size.
pub struct Chunker<'a> {
    /// A chunk's largest size, heading included.
    pub max_tokens: usize,
    /// Counts a text's tokens as the embedder does.
    pub count_tokens: &'a (dyn Fn(&str) -> usize + Sync),
}

impl Chunker<'_> {
    /// The document's chunks, in order.
    pub fn chunk(&self, key: &DocKey, document: &Document) -> Vec<Chunk> {
        let mut path = HeadingPath::new(&document.title);
        let mut chunks = Vec::new();
        let mut sections = document.blocks.chunk_by(in_same_section).peekable();
        while let Some(mut section) = sections.next() {
            let first = &section[0];
            if let Some(level) = first.heading_level() {
                path.close(level);
                let next_level = sections.peek().and_then(|next| next[0].heading_level());
                let has_subsection = next_level.is_some_and(|next| next > level);
                // A heading with nothing under it, or one too long to be a heading, is itself
                // content.
                if section.len() > 1 || has_subsection {
                    let heading = shorten_heading(&first.text);
                    let word_bytes: usize = first.text.split_whitespace().map(str::len).sum();
                    if heading.len() >= word_bytes {
                        section = &section[1..];
                    }
                    path.open(level, heading);
                }
            }
            chunks.extend(self.pack(&path.render(), section));
        }
        // A row may have only a title.
        if chunks.is_empty() && !path.title.is_empty() && document.is_row() {
            let title = Block::new(BlockKind::Prose, &document.title, 1);
            chunks = self.pack("", title.as_slice());
        }
        assign_ids(key, &mut chunks);
        chunks
    }

    /// Fills chunks with the blocks of one section.
    fn pack(&self, heading: &str, blocks: &[Block]) -> Vec<Chunk> {
        let heading_tokens = (self.count_tokens)(heading);
        // However long the heading is, the text gets half of a chunk.
        let budget = self
            .max_tokens
            .saturating_sub(heading_tokens)
            .max(self.max_tokens / 2);
        let splitter = Splitter::new(self.count_tokens);
        let mut chunks: Vec<Chunk> = Vec::new();
        let mut used = 0;
        for block in blocks {
            for part in splitter.split(block, budget) {
                if let Some(chunk) = chunks.last_mut()
                    && used + part.tokens <= budget
                {
                    used += part.tokens;
                    chunk.text.push_str("\n\n");
                    chunk.text.push_str(&part.text);
                    chunk.lines[1] = part.lines[1];
                    chunk.tokens += part.tokens as u32;
                } else {
                    used = part.tokens;
                    chunks.push(Chunk {
                        id: 0,
                        heading: heading.to_owned(),
                        text: part.text,
                        lines: part.lines,
                        page: block.page,
                        tokens: (heading_tokens + part.tokens) as u32,
                    });
                }
            }
        }
        chunks
    }
}

fn in_same_section(block: &Block, next: &Block) -> bool {
    next.heading_level().is_none() && block.page == next.page
}

/// Puts a heading on one line, short enough to stand above every chunk.
fn shorten_heading(text: &str) -> String {
    collapse_whitespace(&text[..text.floor_char_boundary(MAX_HEADING_BYTES)])
}

/// Chunks with the same content are told apart by how many came before them.
fn assign_ids(key: &DocKey, chunks: &mut [Chunk]) {
    let mut occurrences: HashMap<Digest, u32> = HashMap::new();
    for chunk in chunks {
        let content = digest(&(key, &chunk.heading, &chunk.text));
        let earlier = occurrences.entry(content).or_default();
        chunk.id = u128::from_be_bytes(digest(&(content, *earlier))) as u64;
        *earlier += 1;
    }
}

/// The title and the headings above a section.
struct HeadingPath {
    title: String,
    headings: Vec<Heading>,
}

struct Heading {
    level: u8,
    text: String,
}

impl HeadingPath {
    fn new(title: &str) -> Self {
        Self {
            title: shorten_heading(title),
            headings: Vec::new(),
        }
    }

    /// Ends the sections at `level` and below it.
    fn close(&mut self, level: u8) {
        self.headings.retain(|heading| heading.level < level);
    }

    fn open(&mut self, level: u8, text: String) {
        self.headings.push(Heading { level, text });
    }

    fn render(&self) -> String {
        let mut names = vec![self.title.as_str()];
        names.extend(self.headings.iter().map(|heading| heading.text.as_str()));
        names.retain(|name| !name.is_empty());
        // The first heading is often the title too.
        names.dedup();
        names.join(" > ")
    }
}
