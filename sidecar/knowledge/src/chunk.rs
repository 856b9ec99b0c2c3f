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

use self::split::Part;
use crate::DocKey;
use crate::document::{Block, Document, Kind, digest, short_heading};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub id: u64,
    /// The document's title and the headings above the chunk.
    pub heading: String,
    pub text: String,
    pub lines: [u32; 2],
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
}

pub(crate) struct Chunker<'a> {
    pub max_tokens: usize,
    pub count: &'a (dyn Fn(&str) -> usize + Sync),
}

impl Chunker<'_> {
    pub fn chunk(&self, key: &DocKey, document: &Document) -> Vec<Chunk> {
        let title = short_heading(&document.title);
        let (mut chunks, mut path) = (Vec::new(), Vec::<(u8, String)>::new());
        let level_of = |block: &Block| {
            if let Kind::Heading(level) = block.kind {
                Some(level)
            } else {
                None
            }
        };
        let mut sections = document
            .blocks
            .chunk_by(|a, b| level_of(b).is_none() && a.page == b.page)
            .peekable();
        while let Some(mut section) = sections.next() {
            if let Some(level) = level_of(&section[0]) {
                path.retain(|&(above, _)| above < level);
                let heading = short_heading(&section[0].text);
                let has_content = section.len() > 1
                    || sections
                        .peek()
                        .is_some_and(|next| level_of(&next[0]) > Some(level));
                // A heading with nothing under it, or one too long to be a heading, is itself
                // content.
                if has_content
                    && heading.len() >= section[0].text.split_whitespace().map(str::len).sum()
                {
                    section = &section[1..];
                }
                if has_content {
                    path.push((level, heading));
                }
            }
            let mut names: Vec<&str> = [&title]
                .into_iter()
                .chain(path.iter().map(|(_, name)| name))
                .map(|name| &**name)
                .collect();
            names.retain(|name| !name.is_empty());
            names.dedup();
            self.pack(&names.join(" > "), section, &mut chunks);
        }
        if chunks.is_empty() && !title.is_empty() && document.source != document.id {
            // A row that has only a title.
            self.pack(
                "",
                Block::at(Kind::Prose, &document.title, 1).as_slice(),
                &mut chunks,
            );
        }
        let mut seen = HashMap::new();
        for chunk in &mut chunks {
            let content = digest(&(key, &chunk.heading, &chunk.text));
            let repeat = seen
                .entry(content)
                .and_modify(|count| *count += 1)
                .or_insert(0u32);
            chunk.id = u128::from_be_bytes(digest(&(content, repeat))) as u64;
        }
        chunks
    }

    fn pack(&self, heading: &str, blocks: &[Block], chunks: &mut Vec<Chunk>) {
        let heading_tokens = (self.count)(heading);
        let room = self
            .max_tokens
            .saturating_sub(heading_tokens)
            .max(self.max_tokens / 2);
        let (first, mut used) = (chunks.len(), 0);
        for block in blocks {
            for Part {
                text,
                lines,
                tokens,
            } in self.split(block, room)
            {
                match chunks[first..].last_mut() {
                    Some(chunk) if used + tokens <= room => {
                        used += tokens;
                        chunk.text.extend(["\n\n", &text]);
                        chunk.lines[1] = lines[1];
                        chunk.tokens += tokens as u32;
                    }
                    _ => {
                        used = tokens;
                        let tokens = (heading_tokens + tokens) as u32;
                        chunks.push(Chunk {
                            id: 0,
                            heading: heading.to_owned(),
                            text,
                            lines,
                            page: block.page,
                            tokens,
                        });
                    }
                }
            }
        }
    }
}
