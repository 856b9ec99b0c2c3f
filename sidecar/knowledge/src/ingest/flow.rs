//! Gathers blocks from markup that arrives as a stream of text and boundaries, as HTML and DOCX do.

use crate::document::{Block, Kind};

#[derive(Default)]
pub struct Flow {
    blocks: Vec<Block>,
    /// The open paragraph or cell.
    text: String,
    lines: Option<[u32; 2]>,
    /// How many tables are open. One within another is flattened into its cell.
    depth: usize,
    cells: Vec<String>,
    rows: Vec<String>,
}

impl Flow {
    pub fn text(&mut self, text: &str, line: u32) {
        self.text.push_str(text);
        if !text.trim().is_empty() {
            self.lines.get_or_insert([line, line])[1] = line;
        }
    }

    /// Ends the open paragraph. Within a table, that only parts two words.
    pub fn end_block(&mut self, kind: Kind) {
        if self.depth > 0 {
            return self.text.push(' ');
        }
        let text = if kind == Kind::Code {
            std::mem::take(&mut self.text)
        } else {
            self.take_line()
        };
        self.push(kind, &text);
    }

    pub fn start_table(&mut self) {
        self.end_block(Kind::Prose);
        self.depth += 1;
    }

    /// Ends the open cell, even if it is empty, so that columns stay in line.
    pub fn end_cell(&mut self) {
        if self.depth != 1 {
            return self.text.push(' ');
        }
        let cell = self.take_line().replace('|', "\\|");
        self.cells.push(cell);
    }

    pub fn end_row(&mut self) {
        if self.depth != 1 {
            return self.text.push(' ');
        }
        if !self.text.trim().is_empty() {
            self.end_cell();
        }
        let cells = std::mem::take(&mut self.cells);
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.rows.push(format!("| {} |", cells.join(" | ")));
        }
    }

    pub fn end_table(&mut self) {
        self.end_row();
        self.depth = self.depth.saturating_sub(1);
        if self.depth == 0 && !self.rows.is_empty() {
            let rows = std::mem::take(&mut self.rows);
            // One row is a frame around prose, which may be cut like any other.
            self.push(
                if rows.len() == 1 {
                    Kind::Prose
                } else {
                    Kind::Table
                },
                &rows.join("\n"),
            );
        }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn finish(mut self) -> Vec<Block> {
        while self.depth > 0 {
            self.end_table();
        }
        self.end_block(Kind::Prose);
        self.blocks
    }

    fn take_line(&mut self) -> String {
        std::mem::take(&mut self.text)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn push(&mut self, kind: Kind, text: &str) {
        if let Some((block, lines)) = Block::at(kind, text, 0).zip(self.lines.take()) {
            self.blocks.push(Block { lines, ..block });
        }
    }
}
