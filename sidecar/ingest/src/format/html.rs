//! HTML, through html5ever's tokenizer: unlike a tree, it knows each token's line and has no depth
//! to overflow.

use std::cell::RefCell;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{
    BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer, TokenizerOpts,
};

use super::builder::BlockBuilder;
use crate::block::{BlockKind, count_newlines};
use crate::document::Document;

/// Elements whose content is not part of the page's text.
const SKIPPED_ELEMENTS: [&str; 8] = [
    "script", "style", "noscript", "template", "nav", "svg", "select", "iframe",
];
/// Elements whose tags end a paragraph.
const BLOCK_ELEMENTS: [&str; 19] = [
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
    let sink = Sink(RefCell::new(PageParser::new(document, first_line)));
    let tokenizer = Tokenizer::new(sink, TokenizerOpts::default());
    // The sink never pauses the tokenizer, so one call consumes all the input.
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    tokenizer.sink.0.into_inner().finish();
}

/// The tokenizer holds its sink by shared reference.
struct Sink<'a>(RefCell<PageParser<'a>>);

impl TokenSink for Sink<'_> {
    type Handle = ();

    fn process_token(&self, token: Token, line: u64) -> TokenSinkResult<()> {
        let mut parser = self.0.borrow_mut();
        match token {
            Token::CharacterTokens(text) => parser.on_text(&text, line as u32),
            Token::TagToken(tag) => {
                parser.on_tag(&tag);
                if opens_element(&tag) && matches!(&*tag.name, "script" | "style") {
                    return TokenSinkResult::RawData(RawKind::Rawtext);
                }
            }
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

/// What the text at the tokenizer's position is.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Prose,
    Title,
    Heading(u8),
    Code,
}

impl Context {
    fn block_kind(self) -> BlockKind {
        match self {
            Self::Heading(level) => BlockKind::Heading(level),
            Self::Code => BlockKind::Code,
            Self::Prose | Self::Title => BlockKind::Prose,
        }
    }
}

/// An element whose content is being left out.
struct SkippedElement {
    name: String,
    /// How many elements of that name are open.
    depth: usize,
}

struct PageParser<'a> {
    document: &'a mut Document,
    first_line: u32,
    builder: BlockBuilder,
    title: String,
    skipped: Option<SkippedElement>,
    context: Context,
    in_cell: bool,
}

impl<'a> PageParser<'a> {
    fn new(document: &'a mut Document, first_line: u32) -> Self {
        Self {
            document,
            first_line,
            builder: BlockBuilder::default(),
            title: String::new(),
            skipped: None,
            context: Context::Prose,
            in_cell: false,
        }
    }

    fn on_text(&mut self, text: &str, end_line: u32) {
        if self.skipped.is_some() {
            return;
        }
        if self.context == Context::Title {
            self.title.push_str(text);
            return;
        }
        let start_line = (self.first_line + end_line - 1).saturating_sub(count_newlines(text));
        for (number, line) in (start_line..).zip(text.split_inclusive('\n')) {
            self.builder.push_text(line, number);
        }
    }

    fn on_tag(&mut self, tag: &Tag) {
        if self.skipped.is_some() {
            self.on_skipped_tag(tag);
            return;
        }
        let name = &*tag.name;
        let is_start = tag.kind == TagKind::StartTag;
        match name {
            "title" => self.switch_context(is_start, Context::Title),
            "pre" => self.switch_context(is_start, Context::Code),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                let level = name.as_bytes()[1] - b'0';
                self.switch_context(is_start, Context::Heading(level));
            }
            "meta" => self.on_meta(tag),
            "table" if is_start => self.builder.start_table(),
            "table" | "tr" | "td" | "th" => self.on_table_part(name, is_start),
            "br" => self.builder.push_text("\n", 0),
            _ if SKIPPED_ELEMENTS.contains(&name) && opens_element(tag) => {
                self.skipped = Some(SkippedElement {
                    name: name.to_owned(),
                    depth: 1,
                });
            }
            _ if BLOCK_ELEMENTS.contains(&name) && self.context == Context::Prose => {
                self.builder.end_block(BlockKind::Prose);
            }
            _ => {}
        }
    }

    fn on_skipped_tag(&mut self, tag: &Tag) {
        let Some(skipped) = &mut self.skipped else {
            return;
        };
        if skipped.name != *tag.name || tag.self_closing {
            return;
        }
        match tag.kind {
            TagKind::StartTag => skipped.depth += 1,
            TagKind::EndTag => skipped.depth -= 1,
        }
        if skipped.depth == 0 {
            self.skipped = None;
        }
    }

    fn on_meta(&mut self, tag: &Tag) {
        if let Some(name) = attribute(tag, "name")
            && name != "viewport"
            && let Some(content) = attribute(tag, "content")
        {
            self.document.add_field(name, content.into());
        }
    }

    fn switch_context(&mut self, is_start: bool, context: Context) {
        self.builder.end_block(self.context.block_kind());
        self.context = if is_start { context } else { Context::Prose };
    }

    /// End tags are optional in a table, so any of its tags ends the open cell.
    fn on_table_part(&mut self, name: &str, is_start: bool) {
        if self.builder.in_outermost_table() {
            if self.in_cell {
                self.builder.end_cell();
            }
            self.in_cell = is_start && matches!(name, "td" | "th");
        } else {
            self.builder.end_cell();
        }
        match name {
            "tr" => self.builder.end_row(),
            "table" => self.builder.end_table(),
            _ => {}
        }
    }

    fn finish(mut self) {
        // Front matter or a `<meta>` may have given a title already.
        if self.document.title.is_empty() {
            self.document.title = self.title;
        }
        self.builder.end_block(self.context.block_kind());
        self.document.blocks.extend(self.builder.finish());
    }
}

fn opens_element(tag: &Tag) -> bool {
    tag.kind == TagKind::StartTag && !tag.self_closing
}

fn attribute<'t>(tag: &'t Tag, name: &str) -> Option<&'t str> {
    let found = tag
        .attrs
        .iter()
        .find(|attribute| &*attribute.name.local == name)?;
    Some(&found.value)
}
