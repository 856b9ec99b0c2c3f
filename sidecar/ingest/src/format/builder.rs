//! Builds blocks from markup that arrives as a stream of text and boundaries, as HTML and DOCX do.

use std::mem;

use crate::block::{Block, BlockKind, collapse_whitespace};

#[derive(Default)]
pub struct BlockBuilder {
    blocks: Vec<Block>,
    /// The open paragraph or cell.
    text: String,
    /// The first and last line of the open block.
    lines: Option<[u32; 2]>,
    /// How many tables are open. One within another is flattened into its cell.
    table_depth: usize,
    cells: Vec<String>,
    rows: Vec<String>,
}

impl BlockBuilder {
    pub fn push_text(&mut self, text: &str, line: u32) {
        self.text.push_str(text);
        if !text.trim().is_empty() {
            let first_line = self.lines.map_or(line, |[first, _]| first);
            self.lines = Some([first_line, line]);
        }
    }

    /// Ends the open paragraph. Within a table, that only separates two words.
    pub fn end_block(&mut self, kind: BlockKind) {
        if self.table_depth > 0 {
            self.text.push(' ');
            return;
        }
        let text = match kind {
            BlockKind::Code => mem::take(&mut self.text),
            _ => self.take_as_one_line(),
        };
        self.push_block(kind, &text);
    }

    pub fn start_table(&mut self) {
        self.end_block(BlockKind::Prose);
        self.table_depth += 1;
    }

    /// Ends the open cell, even if it is empty, so that columns stay in line.
    pub fn end_cell(&mut self) {
        if !self.in_outermost_table() {
            self.text.push(' ');
            return;
        }
        let cell = self.take_as_one_line().replace('|', "\\|");
        self.cells.push(cell);
    }

    pub fn end_row(&mut self) {
        if !self.in_outermost_table() {
            self.text.push(' ');
            return;
        }
        if !self.text.trim().is_empty() {
            self.end_cell();
        }
        let cells = mem::take(&mut self.cells);
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.rows.push(format!("| {} |", cells.join(" | ")));
        }
    }

    pub fn end_table(&mut self) {
        self.end_row();
        self.table_depth = self.table_depth.saturating_sub(1);
        if self.table_depth > 0 || self.rows.is_empty() {
            return;
        }
        let rows = mem::take(&mut self.rows);
        // A table of one row is a box around prose, which may be cut like any other.
        let kind = match rows.len() {
            1 => BlockKind::Prose,
            _ => BlockKind::Table,
        };
        self.push_block(kind, &rows.join("\n"));
    }

    pub fn in_outermost_table(&self) -> bool {
        self.table_depth == 1
    }

    pub fn finish(mut self) -> Vec<Block> {
        while self.table_depth > 0 {
            self.end_table();
        }
        self.end_block(BlockKind::Prose);
        self.blocks
    }

    fn take_as_one_line(&mut self) -> String {
        collapse_whitespace(&mem::take(&mut self.text))
    }

    fn push_block(&mut self, kind: BlockKind, text: &str) {
        if let Some(lines) = self.lines.take()
            && let Some(block) = Block::new(kind, text, 0)
        {
            self.blocks.push(Block { lines, ..block });
        }
    }
}
