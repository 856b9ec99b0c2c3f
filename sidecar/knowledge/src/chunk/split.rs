//! Cuts one block that is too large for a chunk.

use unicode_segmentation::UnicodeSegmentation;

use super::Chunker;
use crate::document::{Block, Kind, newlines};

/// WordPiece counts any long blob as one unknown token, which would let a chunk grow without bound.
const MOST_BYTES_PER_TOKEN: usize = 16;

pub struct Part {
    pub text: String,
    pub lines: [u32; 2],
    pub tokens: usize,
}

/// Where a text may be cut, from the most natural place to the least.
#[derive(Clone, Copy)]
enum Seam {
    Sentence,
    Line,
    Word,
    Anywhere,
}

impl Chunker<'_> {
    fn cost(&self, text: &str) -> usize {
        (self.count)(text).max(text.len() / MOST_BYTES_PER_TOKEN)
    }

    pub(super) fn split(&self, block: &Block, room: usize) -> Vec<Part> {
        let tokens = self.cost(&block.text);
        if tokens <= room || block.kind == Kind::Row {
            return vec![Part {
                text: block.text.clone(),
                lines: block.lines,
                tokens,
            }];
        }
        let (head, body, tail) = frame(block);
        let frame_tokens = self.cost(head) + self.cost(tail);
        // A frame that would crowd out the content is not repeated.
        let (head, body, tail, frame_tokens) =
            match frame_tokens * 2 > room || body.trim().is_empty() {
                true => ("", &*block.text, "", 0),
                false => (head, body, tail, frame_tokens),
            };
        let room = room - frame_tokens;
        let mut pieces = Vec::new();
        match block.kind {
            Kind::Table => pieces.extend(
                body.split_inclusive('\n')
                    .map(|row| (row.len(), self.cost(row))),
            ),
            Kind::Code => self.cut(body, Seam::Line, room, &mut pieces),
            _ => self.cut(body, Seam::Sentence, room, &mut pieces),
        }

        // Text that was reflowed from markup can be traced only to its whole block.
        let traceable = newlines(&block.text) == block.lines[1] - block.lines[0];
        let (mut rest, mut line) = (body, block.lines[0] + newlines(head));
        let part = |(length, tokens): (usize, usize)| {
            let (text, first_line);
            ((text, rest), first_line) = (rest.split_at(length), line);
            line += newlines(text);
            let content = Block::at(block.kind, text, first_line)?;
            let lines = if traceable {
                content.lines
            } else {
                block.lines
            };
            Some(Part {
                text: format!("{head}{}{tail}", content.text),
                lines,
                tokens: tokens + frame_tokens,
            })
        };
        evenly(&pieces, room).into_iter().filter_map(part).collect()
    }

    /// Appends the length and cost of each piece of `text`, cutting at finer seams until every
    /// piece fits.
    fn cut(&self, text: &str, seam: Seam, room: usize, pieces: &mut Vec<(usize, usize)>) {
        let (lengths, finer): (Vec<usize>, _) = match seam {
            // Lines that are wrapped by hand do not end sentences.
            Seam::Sentence => (
                text.replace('\n', " ")
                    .split_sentence_bounds()
                    .map(str::len)
                    .collect(),
                Seam::Line,
            ),
            Seam::Line => (
                text.split_inclusive('\n').map(str::len).collect(),
                Seam::Word,
            ),
            Seam::Word => (
                text.split_inclusive([' ', '\t', '，', '；', '、'])
                    .map(str::len)
                    .collect(),
                Seam::Anywhere,
            ),
            Seam::Anywhere => {
                let characters: Vec<usize> = text.chars().map(char::len_utf8).collect();
                (
                    characters
                        .chunks(characters.len().div_ceil(8).max(1))
                        .map(|run| run.iter().sum())
                        .collect(),
                    seam,
                )
            }
        };
        let mut rest = text;
        for length in lengths {
            let piece;
            (piece, rest) = rest.split_at(length);
            match self.cost(piece) {
                tokens if tokens > room && piece.chars().nth(1).is_some() => {
                    self.cut(piece, finer, room, pieces)
                }
                tokens => pieces.push((length, tokens)),
            }
        }
    }
}

/// What every part of a block repeats before and after its share of the body: a table's header, or
/// a code fence.
fn frame(block: &Block) -> (&str, &str, &str) {
    let text = block.text.as_str();
    let mut lines = text.split_inclusive('\n');
    let first = lines.next().unwrap_or_default();
    let is_fence = |line: &str| {
        ["```", "~~~"]
            .iter()
            .any(|fence| line.trim_start().starts_with(fence))
    };
    let (head, tail) = match block.kind {
        Kind::Table => (
            first.len()
                + lines
                    .next()
                    .filter(|rule| !rule.contains(char::is_alphanumeric))
                    .map_or(0, str::len),
            0,
        ),
        Kind::Code if is_fence(first) && text.lines().count() > 2 => (
            first.len(),
            lines
                .next_back()
                .filter(|last| is_fence(last))
                .map_or(0, |last| last.len() + 1),
        ),
        _ => (0, 0),
    };
    (
        &text[..head],
        &text[head..text.len() - tail],
        &text[text.len() - tail..],
    )
}

/// Joins pieces into the fewest runs that fit `room`, of about one size, so that no scrap is left
/// at the end.
fn evenly(pieces: &[(usize, usize)], room: usize) -> Vec<(usize, usize)> {
    let mut left: usize = pieces.iter().map(|&(_, tokens)| tokens).sum();
    let (mut runs, mut target) = (Vec::<(usize, usize)>::new(), 0);
    for &(length, tokens) in pieces {
        match runs.last_mut() {
            Some((bytes, used))
                if *used + tokens <= room
                    && (*used + tokens / 2 <= target || *used + left <= room) =>
            {
                (*bytes, *used) = (*bytes + length, *used + tokens);
            }
            _ => {
                // Only the last few runs need evening out; filling the others keeps their
                // boundaries where they were.
                target = if left > 4 * room {
                    room
                } else {
                    left / left.div_ceil(room).max(1)
                };
                runs.push((length, tokens));
            }
        }
        left -= tokens;
    }
    runs
}
