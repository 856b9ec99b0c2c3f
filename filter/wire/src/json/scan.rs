//! The one pass that checks a JSON text and records where its values are.

use wide::u8x16;

use super::{Entry, JsonError, MAX_VALUES};

pub(super) fn index(text: &str, max_depth: usize) -> Result<Vec<Entry>, JsonError> {
    let length = u32::try_from(text.len()).map_err(|_| JsonError::Size)?;
    let rest = text.trim_prefix('\u{feff}').as_bytes();
    let mut scanner = Scanner {
        rest,
        length,
        max_depth,
        entries: Vec::with_capacity(64),
    };
    scanner.value(max_depth)?;
    scanner.skip_whitespace();
    if scanner.rest.is_empty() {
        Ok(scanner.entries)
    } else {
        Err(scanner.syntax_error())
    }
}

struct Scanner<'a> {
    rest: &'a [u8],
    length: u32,
    max_depth: usize,
    entries: Vec<Entry>,
}

impl Scanner<'_> {
    fn position(&self) -> u32 {
        self.length.wrapping_sub(self.rest.len() as u32)
    }

    fn syntax_error(&self) -> JsonError {
        JsonError::Syntax(self.position() as usize)
    }

    fn skip_whitespace(&mut self) {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
    }

    fn eat(&mut self, expected: &[u8]) -> bool {
        self.rest
            .strip_prefix(expected)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn eat_punctuation(&mut self, expected: u8) -> bool {
        self.skip_whitespace();
        self.eat(&[expected])
    }

    fn require(&self, holds: bool) -> Result<(), JsonError> {
        if holds {
            Ok(())
        } else {
            Err(self.syntax_error())
        }
    }

    fn value(&mut self, levels_left: usize) -> Result<(), JsonError> {
        self.skip_whitespace();
        let index = self.entries.len();
        let start = self.position();
        if index >= MAX_VALUES {
            return Err(JsonError::Size);
        }
        self.entries.push(Entry::default());
        if self.eat(b"\"") {
            self.string()?;
        } else if self.eat(b"{") {
            self.container(b'}', levels_left)?;
        } else if self.eat(b"[") {
            self.container(b']', levels_left)?;
        } else if !(self.eat(b"true") || self.eat(b"false") || self.eat(b"null")) {
            self.number()?;
        }
        let entry = Entry {
            start,
            end: self.position(),
            next: self.entries.len() as u32,
        };
        if let Some(slot) = self.entries.get_mut(index) {
            *slot = entry;
        }
        Ok(())
    }

    fn container(&mut self, close: u8, levels_left: usize) -> Result<(), JsonError> {
        let levels_left = levels_left
            .checked_sub(1)
            .ok_or(JsonError::Depth(self.max_depth))?;
        if self.eat_punctuation(close) {
            return Ok(());
        }
        loop {
            if close == b'}' {
                self.skip_whitespace();
                self.require(self.rest.starts_with(b"\""))?;
                self.value(levels_left)?;
                let has_colon = self.eat_punctuation(b':');
                self.require(has_colon)?;
            }
            self.value(levels_left)?;
            if !self.eat_punctuation(b',') {
                let closed = self.eat(&[close]);
                return self.require(closed);
            }
        }
    }

    fn string(&mut self) -> Result<(), JsonError> {
        loop {
            self.rest = skip_plain_text(self.rest);
            self.rest = match self.rest {
                [b'"', rest @ ..] => {
                    self.rest = rest;
                    return Ok(());
                }
                [
                    b'\\',
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                    rest @ ..,
                ] => rest,
                [b'\\', b'u', a, b, c, d, rest @ ..]
                    if [a, b, c, d].iter().all(|x| x.is_ascii_hexdigit()) =>
                {
                    rest
                }
                _ => return Err(self.syntax_error()),
            };
        }
    }

    fn number(&mut self) -> Result<(), JsonError> {
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"e") || self.eat(b"E") {
            let _signed = self.eat(b"+") || self.eat(b"-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), JsonError> {
        self.require(self.rest.first().is_some_and(u8::is_ascii_digit))?;
        while let [b'0'..=b'9', rest @ ..] = self.rest {
            self.rest = rest;
        }
        Ok(())
    }
}

/// Skips to the next quote, backslash or control character. Most of a chat's bytes pass through
/// here.
pub(super) fn skip_plain_text(mut text: &[u8]) -> &[u8] {
    while let Some((block, rest)) = text.split_first_chunk::<16>() {
        let block = u8x16::from(*block);
        let control = block.min(u8x16::splat(0x1f)).simd_eq(block);
        match (control | block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\')))
            .to_bitmask()
        {
            0 => text = rest,
            special => {
                return text
                    .get(special.trailing_zeros() as usize..)
                    .unwrap_or_default();
            }
        }
    }
    while let [b' ' | b'!' | b'#'..=b'[' | b']'.., rest @ ..] = text {
        text = rest;
    }
    text
}
