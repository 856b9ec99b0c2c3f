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

use super::LARGEST_DOCUMENT;
use super::flow::Flow;
use crate::document::{Block, Kind};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn read(path: &Path) -> Result<Vec<Block>> {
    let mut archive = ZipArchive::new(File::open(path)?)
        .map_err(|error| format!("this is not a DOCX file, or it has a password ({error})"))?;
    let levels = heading_levels(&part(&mut archive, "word/styles.xml")?.unwrap_or_default())?;
    let body = part(&mut archive, "word/document.xml")?
        .ok_or("this is not a DOCX file: it has no word/document.xml")?;
    let mut parts = vec![body];
    for notes in ["word/footnotes.xml", "word/endnotes.xml"] {
        parts.extend(part(&mut archive, notes)?);
    }
    let (mut flow, mut paragraph) = (Flow::default(), 0);
    for xml in &parts {
        read_part(xml, &levels, &mut flow, &mut paragraph)?;
    }
    Ok(flow.finish())
}

fn part(archive: &mut ZipArchive<File>, name: &str) -> Result<Option<String>> {
    let mut xml = String::new();
    match archive.by_name(name) {
        Err(ZipError::FileNotFound) => return Ok(None),
        entry => entry?.take(LARGEST_DOCUMENT).read_to_string(&mut xml)?,
    };
    if xml.len() as u64 == LARGEST_DOCUMENT {
        return Err(format!("{name} unpacks to more than {} MiB", LARGEST_DOCUMENT >> 20).into());
    }
    Ok(Some(xml))
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    tag.attributes()
        .flatten()
        .find(|at| at.key.local_name().as_ref() == name)
        .map(|at| at.value.into_owned())
}

/// Word counts outline levels from 0, and 9 is body text.
fn outline_level(tag: &BytesStart) -> Option<u8> {
    attribute(tag, "val")?
        .parse::<u8>()
        .ok()
        .filter(|&level| level < 9)
        .map(|level| level + 1)
}

/// The level of each heading style. A style's id depends on Word's language, but its name does not.
fn heading_levels(styles: &str) -> Result<HashMap<String, u8>> {
    let (mut reader, mut levels, mut style) = (Reader::from_str(styles), HashMap::new(), None);
    loop {
        let tag = match reader.read_event()? {
            Event::Start(tag) | Event::Empty(tag) => tag,
            Event::Eof => return Ok(levels),
            _ => continue,
        };
        let level = match tag.local_name().as_ref() {
            "style" => {
                style = attribute(&tag, "styleId");
                None
            }
            "name" => attribute(&tag, "val").and_then(|name| match name.to_lowercase().as_str() {
                "title" => Some(0),
                name => name.strip_prefix("heading ")?.parse().ok(),
            }),
            "outlineLvl" => outline_level(&tag),
            _ => None,
        };
        levels.extend(style.clone().zip(level));
    }
}

fn read_part(
    xml: &str,
    levels: &HashMap<String, u8>,
    flow: &mut Flow,
    paragraph: &mut u32,
) -> Result<()> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut level, mut in_text) = (None, false);
    loop {
        match reader.read_event()? {
            Event::Start(tag) => match tag.local_name().as_ref() {
                "p" => *paragraph += 1,
                "pStyle" => {
                    level = attribute(&tag, "val").and_then(|style| levels.get(&style).copied())
                }
                "outlineLvl" => level = outline_level(&tag),
                "t" => in_text = true,
                "tab" | "br" | "cr" => flow.text(" ", *paragraph),
                "noBreakHyphen" => flow.text("-", *paragraph),
                "tbl" => flow.start_table(),
                // A text box's second copy for older readers, the old place of moved text, and a
                // paragraph's old style.
                "Fallback" | "moveFrom" | "pPrChange" => _ = reader.read_to_end(tag.name())?,
                _ => {}
            },
            Event::End(tag) => match tag.local_name().as_ref() {
                "p" => flow.end_block(level.take().map_or(Kind::Prose, Kind::Heading)),
                "t" => in_text = false,
                "tc" => flow.end_cell(),
                "tr" => flow.end_row(),
                "tbl" => flow.end_table(),
                _ => {}
            },
            Event::Text(text) if in_text => flow.text(&text, *paragraph),
            Event::GeneralRef(entity) if in_text => match entity.resolve_char_ref()? {
                Some(character) => flow.text(&character.to_string(), *paragraph),
                None => flow.text(
                    resolve_predefined_entity(&entity).unwrap_or_default(),
                    *paragraph,
                ),
            },
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}
