//! Markdown and MDX. Blocks keep their source text, which models read well; comments and components
//! are dropped.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::{Captures, Regex};
use serde_json::{Map, Value};
use signalbox_files::{FileError, YamlFile};

use super::html;
use crate::block::{Block, BlockKind, count_newlines};
use crate::document::Document;

fn regex(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Front matter's first line must be a key, since a document may also start with a rule.
static FRONT_MATTER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?ms)\A(\s*)---[ \t]*(\n(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*["'\w][^\n:]*:.*?)^(?:---|\.\.\.)[ \t]*$"#,
    )
});
/// An import, a comment, or a component's tag that has its lines to itself.
static MDX_SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?mx) ^import\ [^;'"]{1,400}\ from\ ['"][^\n]*$
        | \{/\*(?s:.*?)\*/\}
        | ^[\ \t]*</?[A-Z][a-z][\w.]*(?:\s(?:[^<>]|=>)*)?/?>[\ \t]*$"#,
    )
});
/// The runs of spaces and dashes that align a table's columns.
static TABLE_PADDING: LazyLock<Regex> =
    LazyLock::new(|| regex(r"( ) +|(-)-{2,}(:? *(?:\||(?m:$)))"));

pub fn read(path: &Path, text: &str, document: &mut Document) -> Result<(), FileError> {
    let body_start = read_front_matter(path, text, document)?;
    let body = strip_mdx(&text[body_start..]);
    let mut cursor = Cursor {
        text: &body,
        offset: 0,
        line: 1 + count_newlines(&text[..body_start]),
    };
    let mut events = parser(&body).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let Event::Start(tag) = event else {
            continue;
        };
        let blocks = &mut document.blocks;
        match tag {
            Tag::Heading { level, .. } => {
                let title = heading_text(&mut events);
                let span = cursor.advance(range, blocks);
                blocks.extend(Block::new(
                    BlockKind::Heading(level as u8),
                    &title,
                    span.line,
                ));
            }
            Tag::Table(_) => {
                let span = cursor.advance(range, blocks);
                // Aligned columns would spend most of a chunk's tokens on dashes.
                let table = TABLE_PADDING.replace_all(span.text, "$1$2$3");
                blocks.extend(Block::new(BlockKind::Table, &table, span.line));
            }
            Tag::CodeBlock(_) => {
                let span = cursor.advance(range, blocks);
                blocks.extend(Block::new(BlockKind::Code, span.text, span.line));
            }
            Tag::HtmlBlock => {
                let span = cursor.advance(range, blocks);
                html::read(span.text, span.line, document);
            }
            _ => {}
        }
    }
    cursor.advance(body.len()..body.len(), &mut document.blocks);
    Ok(())
}

/// Adds the front matter's fields to the document, and returns where the body starts.
fn read_front_matter(path: &Path, text: &str, document: &mut Document) -> Result<usize, FileError> {
    let Some(found) = FRONT_MATTER.captures(text) else {
        return Ok(0);
    };
    let (whole, [blank_lines, yaml]) = found.extract();
    // The leading blank lines stay, so that an error's line is the file's.
    let fields: Map<String, Value> = YamlFile::new(path, format!("{blank_lines}{yaml}")).parse()?;
    document.add_fields(fields);
    Ok(whole.len())
}

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

/// How far the body has been turned into blocks.
struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    line: u32,
}

/// A part of the body, with its first line.
struct Span<'a> {
    text: &'a str,
    line: u32,
}

impl<'a> Cursor<'a> {
    /// Moves past `range` and returns it. What lies before it is added to `blocks` as prose.
    fn advance(&mut self, range: Range<usize>, blocks: &mut Vec<Block>) -> Span<'a> {
        let start = range.start.max(self.offset);
        let end = range.end.max(self.offset);
        let prose = &self.text[self.offset..start];
        for paragraph in Block::paragraphs(prose, self.line) {
            if paragraph.text.contains(char::is_alphanumeric) {
                blocks.push(paragraph);
            }
        }
        let span = Span {
            text: &self.text[start..end],
            line: self.line + count_newlines(prose),
        };
        self.offset = end;
        self.line = span.line + count_newlines(span.text);
        span
    }
}

/// Consumes the events of the open heading, and returns its text without markup.
fn heading_text<'a>(events: impl Iterator<Item = (Event<'a>, Range<usize>)>) -> String {
    let mut text = String::new();
    for (event, _) in events {
        match event {
            Event::Text(part) | Event::Code(part) => text.push_str(&part),
            Event::SoftBreak | Event::HardBreak => text.push(' '),
            Event::End(TagEnd::Heading(_)) => break,
            _ => {}
        }
    }
    text
}

/// Removes MDX's own syntax outside code, and keeps every line in its place.
fn strip_mdx(text: &str) -> Cow<'_, str> {
    if !MDX_SYNTAX.is_match(text) {
        return text.into();
    }
    let code = code_ranges(text);
    MDX_SYNTAX.replace_all(text, |captures: &Captures| {
        let found = captures.get_match();
        let nearest = code.partition_point(|range| range.end <= found.start());
        if code
            .get(nearest)
            .is_some_and(|range| range.contains(&found.start()))
        {
            found.as_str().to_owned()
        } else {
            "\n".repeat(count_newlines(found.as_str()) as usize)
        }
    })
}

fn code_ranges(text: &str) -> Vec<Range<usize>> {
    parser(text)
        .into_offset_iter()
        .filter(|(event, _)| matches!(event, Event::Start(Tag::CodeBlock(_)) | Event::Code(_)))
        .map(|(_, range)| range)
        .collect()
}
