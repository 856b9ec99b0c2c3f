//! Cuts one block that is too large for a chunk.

use unicode_segmentation::UnicodeSegmentation;

use crate::block::{Block, BlockKind, count_newlines};

/// WordPiece counts any long blob as one unknown token, which would let a chunk grow without bound.
const MAX_BYTES_PER_TOKEN: usize = 16;
/// Into how many pieces a word is cut when even it does not fit.
const PIECES_PER_WORD: usize = 8;
/// Only the last few parts of a block are evened out. Filling the others keeps their boundaries in
/// place when the text grows.
const EVENED_PARTS: usize = 4;

/// A block or a part of one, ready to go into a chunk.
pub struct Part {
    pub text: String,
    pub lines: [u32; 2],
    pub tokens: usize,
}

/// The size of one in a list of consecutive stretches of text.
#[derive(Clone, Copy)]
struct Piece {
    bytes: usize,
    tokens: usize,
}

pub struct Splitter<'a> {
    count_tokens: &'a dyn Fn(&str) -> usize,
}

impl<'a> Splitter<'a> {
    pub fn new(count_tokens: &'a dyn Fn(&str) -> usize) -> Self {
        Self { count_tokens }
    }

    /// Cuts the block into parts of at most `budget` tokens. Only a table's row may exceed that.
    pub fn split(&self, block: &Block, budget: usize) -> Vec<Part> {
        let tokens = self.tokens(&block.text);
        if tokens <= budget || block.kind == BlockKind::Row {
            return vec![Part {
                text: block.text.clone(),
                lines: block.lines,
                tokens,
            }];
        }
        let mut frame = Frame::of(block);
        let mut frame_tokens = self.tokens(frame.prefix) + self.tokens(frame.suffix);
        // A frame that would crowd out the content is not repeated.
        if frame_tokens * 2 > budget || frame.body.trim().is_empty() {
            frame = Frame::new(&block.text, 0, 0);
            frame_tokens = 0;
        }
        let budget = budget - frame_tokens;
        let pieces = self.pieces(block.kind, frame.body, budget);

        // Text that was reflowed from markup can be traced only to its whole block.
        let has_source_lines = count_newlines(&block.text) == block.lines[1] - block.lines[0];
        let mut parts = Vec::new();
        let mut offset = 0;
        let mut line = block.lines[0] + count_newlines(frame.prefix);
        for run in join_evenly(&pieces, budget) {
            let text = &frame.body[offset..offset + run.bytes];
            if let Some(content) = Block::new(block.kind, text, line) {
                parts.push(Part {
                    text: format!("{}{}{}", frame.prefix, content.text, frame.suffix),
                    lines: if has_source_lines {
                        content.lines
                    } else {
                        block.lines
                    },
                    tokens: run.tokens + frame_tokens,
                });
            }
            offset += run.bytes;
            line += count_newlines(text);
        }
        parts
    }

    fn tokens(&self, text: &str) -> usize {
        (self.count_tokens)(text).max(text.len() / MAX_BYTES_PER_TOKEN)
    }

    /// The smallest stretches of `body` that stay together.
    fn pieces(&self, kind: BlockKind, body: &str, budget: usize) -> Vec<Piece> {
        let mut pieces = Vec::new();
        match kind {
            BlockKind::Table => pieces.extend(body.split_inclusive('\n').map(|row| Piece {
                bytes: row.len(),
                tokens: self.tokens(row),
            })),
            BlockKind::Code => self.cut(body, Boundary::Line, budget, &mut pieces),
            _ => self.cut(body, Boundary::Sentence, budget, &mut pieces),
        }
        pieces
    }

    /// Appends the pieces of `text`, cutting at ever finer boundaries until every piece fits.
    fn cut(&self, text: &str, boundary: Boundary, budget: usize, pieces: &mut Vec<Piece>) {
        let mut offset = 0;
        for bytes in boundary.piece_lengths(text) {
            let piece = &text[offset..offset + bytes];
            offset += bytes;
            let tokens = self.tokens(piece);
            let is_divisible = piece.chars().nth(1).is_some();
            if tokens > budget && is_divisible {
                self.cut(piece, boundary.finer(), budget, pieces);
            } else {
                pieces.push(Piece { bytes, tokens });
            }
        }
    }
}

/// Where a text may be cut, from the most natural place to the least.
#[derive(Clone, Copy)]
enum Boundary {
    Sentence,
    Line,
    Word,
    Character,
}

impl Boundary {
    fn finer(self) -> Self {
        match self {
            Self::Sentence => Self::Line,
            Self::Line => Self::Word,
            Self::Word | Self::Character => Self::Character,
        }
    }

    fn piece_lengths(self, text: &str) -> Vec<usize> {
        match self {
            Self::Sentence => {
                // Lines that are wrapped by hand do not end sentences.
                let unwrapped = text.replace('\n', " ");
                unwrapped.split_sentence_bounds().map(str::len).collect()
            }
            Self::Line => text.split_inclusive('\n').map(str::len).collect(),
            Self::Word => {
                let words = text.split_inclusive([' ', '\t', '，', '；', '、']);
                words.map(str::len).collect()
            }
            Self::Character => {
                let widths: Vec<usize> = text.chars().map(char::len_utf8).collect();
                let per_piece = widths.len().div_ceil(PIECES_PER_WORD).max(1);
                widths
                    .chunks(per_piece)
                    .map(|run| run.iter().sum())
                    .collect()
            }
        }
    }
}

/// What every part of a block repeats around its share of the body: a table's header, or a code
/// fence.
struct Frame<'a> {
    prefix: &'a str,
    body: &'a str,
    suffix: &'a str,
}

impl<'a> Frame<'a> {
    fn new(text: &'a str, prefix_bytes: usize, suffix_bytes: usize) -> Self {
        let body_end = text.len() - suffix_bytes;
        Self {
            prefix: &text[..prefix_bytes],
            body: &text[prefix_bytes..body_end],
            suffix: &text[body_end..],
        }
    }

    fn of(block: &'a Block) -> Self {
        let text = block.text.as_str();
        let mut lines = text.split_inclusive('\n');
        let first = lines.next().unwrap_or_default();
        match block.kind {
            BlockKind::Table => {
                let rule = lines
                    .next()
                    .filter(|line| !line.contains(char::is_alphanumeric));
                Self::new(text, first.len() + rule.map_or_default(str::len), 0)
            }
            BlockKind::Code if is_fence(first) && text.lines().count() > 2 => {
                let closing = lines.next_back().filter(|line| is_fence(line));
                // The suffix takes the newline before the closing fence too.
                let suffix_bytes = closing.map_or_default(|fence| fence.len() + 1);
                Self::new(text, first.len(), suffix_bytes)
            }
            _ => Self::new(text, 0, 0),
        }
    }
}

fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("```") || line.starts_with("~~~")
}

/// Joins pieces into the fewest runs that fit `budget`, of about one size, so that no scrap is left
/// at the end.
fn join_evenly(pieces: &[Piece], budget: usize) -> Vec<Piece> {
    let mut remaining: usize = pieces.iter().map(|piece| piece.tokens).sum();
    let mut runs: Vec<Piece> = Vec::new();
    let mut target = 0;
    for &piece in pieces {
        let open_run = runs.last_mut().filter(|run| {
            let fits = run.tokens + piece.tokens <= budget;
            let nears_target = run.tokens + piece.tokens / 2 <= target;
            let rest_fits = run.tokens + remaining <= budget;
            fits && (nears_target || rest_fits)
        });
        if let Some(run) = open_run {
            run.bytes += piece.bytes;
            run.tokens += piece.tokens;
        } else {
            target = if remaining > EVENED_PARTS * budget {
                budget
            } else {
                remaining / remaining.div_ceil(budget).max(1)
            };
            runs.push(piece);
        }
        remaining -= piece.tokens;
    }
    runs
}
