//! Feeds [`analyze`]'s terms to tantivy's indexer.

use std::ops::Range;
use std::vec::Drain;

use tantivy::tokenizer::{Token, TokenStream, Tokenizer};

use crate::analysis::analyze;

/// The buffers outlive each text, so indexing allocates nothing for a term.
#[derive(Clone, Default)]
pub struct TermTokenizer {
    /// The terms of the current text, laid end to end.
    buffer: String,
    terms: Vec<BufferedTerm>,
    token: Token,
}

#[derive(Clone)]
struct BufferedTerm {
    /// Where the term is in the buffer.
    span: Range<usize>,
    position: usize,
}

pub struct TermStream<'a> {
    buffer: &'a str,
    terms: Drain<'a, BufferedTerm>,
    token: &'a mut Token,
}

impl Tokenizer for TermTokenizer {
    type TokenStream<'a> = TermStream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> TermStream<'a> {
        self.buffer.clear();
        analyze(text, |term, position, _| {
            let start = self.buffer.len();
            self.buffer.push_str(term);
            let span = start..self.buffer.len();
            self.terms.push(BufferedTerm { span, position });
        });
        TermStream {
            buffer: &self.buffer,
            terms: self.terms.drain(..),
            token: &mut self.token,
        }
    }
}

impl TokenStream for TermStream<'_> {
    fn advance(&mut self) -> bool {
        let Some(term) = self.terms.next() else {
            return false;
        };
        self.buffer[term.span].clone_into(&mut self.token.text);
        self.token.position = term.position;
        true
    }

    fn token(&self) -> &Token {
        self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        self.token
    }
}
