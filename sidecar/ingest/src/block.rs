//! The units of a document's text: headings, paragraphs, code and tables.

use serde::{Deserialize, Serialize};

/// One heading, paragraph, code listing or table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Block {
    /// What it is, which decides where it may be cut.
    pub kind: BlockKind,
    /// Its text, which is never blank.
    pub text: String,
    /// Its first and last line in the file.
    pub lines: [u32; 2],
    /// Its page in a PDF.
    pub page: Option<u32>,
}

/// What a block is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlockKind {
    /// A heading with its level. Level 0 is the title of a Word document.
    Heading(u8),
    /// A paragraph, which is cut between sentences.
    Prose,
    /// Cut only between lines. A fence around it is repeated around each part.
    Code,
    /// One row a line, the first being the header, which is repeated above each part.
    Table,
    /// A table's row that is a document by itself. It is never cut.
    Row,
}

impl Block {
    /// Trims `text`, which starts on `line` of its file. Blank text makes no block.
    pub(crate) fn new(kind: BlockKind, text: &str, line: u32) -> Option<Self> {
        let leading_space = &text[..text.len() - text.trim_start().len()];
        let first_line = line + count_newlines(leading_space);
        let text = match kind {
            // The first line of code keeps its indentation.
            BlockKind::Code => text.trim_start_matches('\n').trim_end(),
            _ => text.trim(),
        };
        if text.is_empty() {
            return None;
        }
        Some(Self {
            kind,
            text: text.to_owned(),
            lines: [first_line, first_line + count_newlines(text)],
            page: None,
        })
    }

    /// Makes one block of each run of lines that are not blank.
    pub(crate) fn paragraphs(text: &str, first_line: u32) -> Vec<Self> {
        let mut blocks = Vec::new();
        let mut start = 0;
        let mut start_line = first_line;
        let mut end = 0;
        for (number, line) in (first_line..).zip(text.split_inclusive('\n')) {
            end += line.len();
            if line.trim().is_empty() {
                blocks.extend(Self::new(BlockKind::Prose, &text[start..end], start_line));
                start = end;
                start_line = number + 1;
            }
        }
        blocks.extend(Self::new(BlockKind::Prose, &text[start..], start_line));
        blocks
    }

    pub(crate) fn heading_level(&self) -> Option<u8> {
        match self.kind {
            BlockKind::Heading(level) => Some(level),
            _ => None,
        }
    }
}

pub(crate) fn count_newlines(text: &str) -> u32 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u32
}

/// Puts text on one line, with one space between words.
pub(crate) fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
