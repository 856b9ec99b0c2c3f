//! Feeds [`analyze`]'s terms to tantivy's indexer.

use std::ops::Range;

use tantivy::tokenizer::{Token, TokenStream, Tokenizer};

use crate::analysis::analyze;

/// The buffers outlive each text, so indexing allocates nothing for a term.
#[derive(Clone, Default)]
pub struct Terms {
    bytes: String,
    spans: Vec<(Range<usize>, usize)>,
    token: Token,
}

pub struct Stream<'a> {
    bytes: &'a str,
    spans: std::vec::Drain<'a, (Range<usize>, usize)>,
    token: &'a mut Token,
}

impl Tokenizer for Terms {
    type TokenStream<'a> = Stream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> Stream<'a> {
        self.bytes.clear();
        analyze(text, |term, position, _| {
            self.spans
                .push((self.bytes.len()..self.bytes.len() + term.len(), position));
            self.bytes.push_str(term);
        });
        Stream {
            bytes: &self.bytes,
            spans: self.spans.drain(..),
            token: &mut self.token,
        }
    }
}

impl TokenStream for Stream<'_> {
    fn advance(&mut self) -> bool {
        let Some((span, position)) = self.spans.next() else {
            return false;
        };
        self.bytes[span].clone_into(&mut self.token.text);
        self.token.position = position;
        true
    }

    fn token(&self) -> &Token {
        self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        self.token
    }
}
