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
use crate::document::{Block, Document, Kind, newlines};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Its first line must be a key, since a document may also start with a rule.
static FRONT_MATTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?ms)\A(\s*)---[ \t]*(\n(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*["'\w][^\n:]*:.*?)^(?:---|\.\.\.)[ \t]*$"#,
    )
});
/// An import, a comment, or a component's tag that has its lines to itself.
static MDX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?mx) ^import\ [^;'"]{1,400}\ from\ ['"][^\n]*$
        | \{/\*(?s:.*?)\*/\}
        | ^[\ \t]*</?[A-Z][a-z][\w.]*(?:\s(?:[^<>]|=>)*)?/?>[\ \t]*$"#,
    )
});

pub fn read(path: &Path, text: &str, document: &mut Document) -> Result<(), FileError> {
    let mut start = 0;
    if let Some(found) = FRONT_MATTER.captures(text) {
        // The leading blank lines stay, so that a fault's line is the file's.
        let fields: Map<String, Value> =
            YamlFile::new(path, format!("{}{}", &found[1], &found[2])).parse()?;
        document.absorb(fields);
        start = found[0].len();
    }
    let body = without_mdx(&text[start..]);
    let mut reader = Reader {
        text: &body,
        at: 0,
        line: 1 + newlines(&text[..start]),
        document,
    };
    let mut events = parser(&body).into_offset_iter();
    while let Some((event, range)) = events.next() {
        match event {
            Event::Start(Tag::Heading { level, .. }) => {
                let inline = events.by_ref().map(|(event, _)| event);
                let title = plain_text(
                    inline.take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_)))),
                );
                let (_, line) = reader.take(range);
                reader
                    .document
                    .blocks
                    .extend(Block::at(Kind::Heading(level as u8), &title, line));
            }
            Event::Start(tag @ (Tag::Table(_) | Tag::CodeBlock(_))) => {
                let kind = if matches!(tag, Tag::Table(_)) {
                    Kind::Table
                } else {
                    Kind::Code
                };
                let (source, line) = reader.take(range);
                let source = if kind == Kind::Table {
                    without_padding(source)
                } else {
                    source.into()
                };
                reader
                    .document
                    .blocks
                    .extend(Block::at(kind, &source, line));
            }
            Event::Start(Tag::HtmlBlock) => {
                let (source, line) = reader.take(range);
                html::read(source, line, reader.document);
            }
            _ => {}
        }
    }
    reader.take(body.len()..body.len());
    Ok(())
}

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

struct Reader<'a, 'd> {
    text: &'a str,
    at: usize,
    line: u32,
    document: &'d mut Document,
}

impl<'a> Reader<'a, '_> {
    /// Keeps what lies before `range` as prose, and returns the range's text and first line.
    fn take(&mut self, range: Range<usize>) -> (&'a str, u32) {
        let range = range.start.max(self.at)..range.end.max(self.at);
        let (before, taken) = (&self.text[self.at..range.start], &self.text[range.clone()]);
        let prose = Block::paragraphs(before, self.line).into_iter();
        self.document
            .blocks
            .extend(prose.filter(|block| block.text.contains(char::is_alphanumeric)));
        let line = self.line + newlines(before);
        (self.at, self.line) = (range.end, line + newlines(taken));
        (taken, line)
    }
}

fn plain_text<'a>(events: impl Iterator<Item = Event<'a>>) -> String {
    let mut text = String::new();
    for event in events {
        match event {
            Event::Text(part) | Event::Code(part) => text.push_str(&part),
            Event::SoftBreak | Event::HardBreak => text.push(' '),
            _ => {}
        }
    }
    text
}

/// Aligned columns would spend most of a chunk's tokens on dashes.
fn without_padding(table: &str) -> Cow<'_, str> {
    static PADDING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"( ) +|(-)-{2,}(:? *(?:\||(?m:$)))"));
    PADDING.replace_all(table, "$1$2$3")
}

/// Removes MDX's own syntax outside code, and keeps every line in its place.
fn without_mdx(text: &str) -> Cow<'_, str> {
    if !MDX.is_match(text) {
        return text.into();
    }
    let is_code = |event: &Event| matches!(event, Event::Start(Tag::CodeBlock(_)) | Event::Code(_));
    let code: Vec<_> = parser(text)
        .into_offset_iter()
        .filter(|(event, _)| is_code(event))
        .map(|(_, at)| at)
        .collect();
    MDX.replace_all(text, |found: &Captures| {
        let start = found.get_match().start();
        let in_code = code
            .get(code.partition_point(|range| range.end <= start))
            .is_some_and(|at| at.contains(&start));
        if in_code {
            found[0].to_owned()
        } else {
            "\n".repeat(newlines(&found[0]) as usize)
        }
    })
}
