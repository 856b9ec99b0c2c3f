//! HTML, through html5ever's tokenizer: unlike a tree, it knows each token's line and has no depth
//! to overflow.

use std::cell::RefCell;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{
    BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer,
};

use super::flow::Flow;
use crate::document::{Document, Kind, newlines};

const UNREAD: [&str; 8] = [
    "script", "style", "noscript", "template", "nav", "svg", "select", "iframe",
];
const BREAKS: [&str; 19] = [
    "p",
    "div",
    "li",
    "dt",
    "dd",
    "ul",
    "ol",
    "hr",
    "section",
    "article",
    "header",
    "footer",
    "main",
    "aside",
    "blockquote",
    "figure",
    "figcaption",
    "details",
    "summary",
];

/// Adds the blocks of `html`, which starts on `first_line` of its file, to `document`.
pub fn read(html: &str, first_line: u32, document: &mut Document) {
    let input = BufferQueue::default();
    input.push_back(html.into());
    let (flow, title) = (Flow::default(), String::new());
    let page = Page {
        document,
        first_line,
        flow,
        title,
        unread: None,
        within: Within::Prose,
        in_cell: false,
    };
    let tokenizer = Tokenizer::new(Sink(RefCell::new(page)), Default::default());
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    let Page {
        document,
        mut flow,
        title,
        within,
        ..
    } = tokenizer.sink.0.into_inner();
    // Front matter or a `<meta>` may have given one.
    if document.title.is_empty() {
        document.title = title;
    }
    flow.end_block(within.kind());
    document.blocks.extend(flow.finish());
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Prose,
    Title,
    Heading(u8),
    Code,
}

impl Within {
    fn kind(self) -> Kind {
        match self {
            Self::Heading(level) => Kind::Heading(level),
            Self::Code => Kind::Code,
            Self::Prose | Self::Title => Kind::Prose,
        }
    }
}

struct Page<'a> {
    document: &'a mut Document,
    first_line: u32,
    flow: Flow,
    title: String,
    /// The element whose content is being left out, and how many of its kind are open.
    unread: Option<(String, usize)>,
    within: Within,
    in_cell: bool,
}

struct Sink<'a>(RefCell<Page<'a>>);

impl TokenSink for Sink<'_> {
    type Handle = ();

    fn process_token(&self, token: Token, line: u64) -> TokenSinkResult<()> {
        let mut page = self.0.borrow_mut();
        match token {
            Token::CharacterTokens(text) if page.unread.is_none() => page.text(&text, line as u32),
            Token::TagToken(tag) => {
                page.tag(&tag);
                if tag.kind == TagKind::StartTag
                    && !tag.self_closing
                    && matches!(&*tag.name, "script" | "style")
                {
                    return TokenSinkResult::RawData(RawKind::Rawtext);
                }
            }
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

impl Page<'_> {
    /// `line` is where the text ends.
    fn text(&mut self, text: &str, line: u32) {
        if self.within == Within::Title {
            return self.title.push_str(text);
        }
        let start = (self.first_line + line - 1).saturating_sub(newlines(text));
        (start..)
            .zip(text.split_inclusive('\n'))
            .for_each(|(line, text)| self.flow.text(text, line));
    }

    fn tag(&mut self, tag: &Tag) {
        let (name, opens) = (&*tag.name, tag.kind == TagKind::StartTag);
        if let Some((unread, open)) = self.unread.take() {
            let open = match (unread == name && !tag.self_closing, opens) {
                (true, true) => open + 1,
                (true, false) => open - 1,
                (false, _) => open,
            };
            self.unread = (open > 0).then_some((unread, open));
            return;
        }
        let attribute = |name: &str| {
            tag.attrs
                .iter()
                .find(|at| &*at.name.local == name)
                .map(|at| at.value.to_string())
        };
        match name {
            _ if UNREAD.contains(&name) => {
                self.unread = (opens && !tag.self_closing).then(|| (name.to_owned(), 1))
            }
            "title" => self.enter(opens, Within::Title),
            "pre" => self.enter(opens, Within::Code),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                self.enter(opens, Within::Heading(name.as_bytes()[1] - b'0'))
            }
            "meta" => {
                let field = attribute("name")
                    .filter(|name| name != "viewport")
                    .zip(attribute("content"));
                self.document.absorb(
                    field
                        .map(|(name, value)| (name, value.into()))
                        .into_iter()
                        .collect(),
                );
            }
            "table" if opens => self.flow.start_table(),
            "table" | "tr" | "td" | "th" => self.table_part(name, opens),
            "br" => self.flow.text("\n", 0),
            _ if BREAKS.contains(&name) && self.within == Within::Prose => {
                self.flow.end_block(Kind::Prose)
            }
            _ => {}
        }
    }

    fn enter(&mut self, opens: bool, within: Within) {
        self.flow.end_block(self.within.kind());
        self.within = if opens { within } else { Within::Prose };
    }

    /// End tags are optional here, so any part of a table ends the open cell.
    fn table_part(&mut self, name: &str, opens: bool) {
        let is_cell = matches!(name, "td" | "th");
        if self.flow.depth() != 1 || std::mem::replace(&mut self.in_cell, is_cell && opens) {
            self.flow.end_cell();
        }
        match name {
            "tr" => self.flow.end_row(),
            "table" => self.flow.end_table(),
            _ => {}
        }
    }
}
