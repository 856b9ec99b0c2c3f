//! Word documents. They have no lines, so paragraphs are counted in their place.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;
use zip::result::ZipError;

use super::builder::BlockBuilder;
use super::{MAX_DOCUMENT_BYTES, MAX_DOCUMENT_MIB};
use crate::block::{Block, BlockKind};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Word counts outline levels from 0, and gives this one to body text.
const BODY_TEXT_LEVEL: u8 = 9;

pub fn read(path: &Path) -> Result<Vec<Block>> {
    let mut archive = ZipArchive::new(File::open(path)?)
        .map_err(|error| format!("this is not a DOCX file, or it has a password ({error})"))?;
    let styles = unpack(&mut archive, "word/styles.xml")?.unwrap_or_default();
    let mut parser = BodyParser {
        heading_levels: heading_levels(&styles)?,
        builder: BlockBuilder::default(),
        paragraph: 0,
    };
    let body = unpack(&mut archive, "word/document.xml")?
        .ok_or("this is not a DOCX file: it has no word/document.xml")?;
    let mut parts = vec![body];
    for notes in ["word/footnotes.xml", "word/endnotes.xml"] {
        parts.extend(unpack(&mut archive, notes)?);
    }
    for xml in &parts {
        parser.parse(xml)?;
    }
    Ok(parser.builder.finish())
}

fn unpack(archive: &mut ZipArchive<File>, name: &str) -> Result<Option<String>> {
    let entry = match archive.by_name(name) {
        Ok(entry) => entry,
        Err(ZipError::FileNotFound) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let mut xml = String::new();
    entry.take(MAX_DOCUMENT_BYTES).read_to_string(&mut xml)?;
    if xml.len() as u64 == MAX_DOCUMENT_BYTES {
        return Err(format!("{name} unpacks to more than {MAX_DOCUMENT_MIB} MiB").into());
    }
    Ok(Some(xml))
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let mut attributes = tag.attributes().flatten();
    let found = attributes.find(|attribute| attribute.key.local_name().as_ref() == name)?;
    Some(found.value.into_owned())
}

fn level_from_outline(tag: &BytesStart) -> Option<u8> {
    let level: u8 = attribute(tag, "val")?.parse().ok()?;
    (level < BODY_TEXT_LEVEL).then(|| level + 1)
}

fn level_from_style_name(tag: &BytesStart) -> Option<u8> {
    match attribute(tag, "val")?.to_lowercase().as_str() {
        "title" => Some(0),
        name => name.strip_prefix("heading ")?.parse().ok(),
    }
}

/// The level of each heading style. A style's id depends on Word's language, but its name does not.
fn heading_levels(styles: &str) -> Result<HashMap<String, u8>> {
    let mut reader = Reader::from_str(styles);
    let mut levels = HashMap::new();
    let mut style_id = None;
    loop {
        let tag = match reader.read_event()? {
            Event::Start(tag) | Event::Empty(tag) => tag,
            Event::Eof => return Ok(levels),
            _ => continue,
        };
        let level = match tag.local_name().as_ref() {
            "style" => {
                style_id = attribute(&tag, "styleId");
                continue;
            }
            "name" => level_from_style_name(&tag),
            "outlineLvl" => level_from_outline(&tag),
            _ => continue,
        };
        if let Some(style_id) = &style_id
            && let Some(level) = level
        {
            levels.insert(style_id.clone(), level);
        }
    }
}

/// Reads the body and then the notes into one list of blocks.
struct BodyParser {
    heading_levels: HashMap<String, u8>,
    builder: BlockBuilder,
    /// The number of the open paragraph.
    paragraph: u32,
}

impl BodyParser {
    fn parse(&mut self, xml: &str) -> Result<()> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut heading_level = None;
        let mut in_text = false;
        loop {
            match reader.read_event()? {
                Event::Start(tag) => match tag.local_name().as_ref() {
                    "p" => self.paragraph += 1,
                    "pStyle" => heading_level = self.level_from_style(&tag),
                    "outlineLvl" => heading_level = level_from_outline(&tag),
                    "t" => in_text = true,
                    "tab" | "br" | "cr" => self.push_text(" "),
                    "noBreakHyphen" => self.push_text("-"),
                    "tbl" => self.builder.start_table(),
                    // These are a text box's second copy for older readers, the old place of moved
                    // text, and a paragraph's old style.
                    "Fallback" | "moveFrom" | "pPrChange" => {
                        reader.read_to_end(tag.name())?;
                    }
                    _ => {}
                },
                Event::End(tag) => match tag.local_name().as_ref() {
                    "p" => {
                        let kind = heading_level
                            .take()
                            .map_or(BlockKind::Prose, BlockKind::Heading);
                        self.builder.end_block(kind);
                    }
                    "t" => in_text = false,
                    "tc" => self.builder.end_cell(),
                    "tr" => self.builder.end_row(),
                    "tbl" => self.builder.end_table(),
                    _ => {}
                },
                Event::Text(text) if in_text => self.push_text(&text),
                Event::GeneralRef(entity) if in_text => match entity.resolve_char_ref()? {
                    Some(character) => self.push_text(&character.to_string()),
                    None => self.push_text(resolve_predefined_entity(&entity).unwrap_or_default()),
                },
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    fn level_from_style(&self, tag: &BytesStart) -> Option<u8> {
        self.heading_levels.get(&attribute(tag, "val")?).copied()
    }

    fn push_text(&mut self, text: &str) {
        self.builder.push_text(text, self.paragraph);
    }
}
