//! Puts a bundle inside the module, for proxies that start while the sidecar is down.
//!
//! A module cannot read its own file. So the seed becomes one more data segment, in pages added to
//! the end of its first memory, where the allocator never goes, and its address and length are
//! written after a marker that the filter keeps for this.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use signalbox_compiler::Package;
use signalbox_protocol::bundle::{SEED_MARKER, Seed};
use wasm_encoder::{
    ConstExpr, DataCountSection, DataSection, MemorySection, MemoryType, Module, RawSection,
};
use wasmparser::{DataSectionReader, MemorySectionReader, Parser, Payload};

const PAGE_BYTES: u64 = 1 << 16;

/// A copy of `module` that holds the bundle in `package`.
pub fn with_seed(module: &[u8], package: &Package) -> Result<Vec<u8>> {
    let seed = encode_seed(package)?;
    let mut seeded = Module::new();
    let mut address = None;
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::MemorySection(memories) => {
                let pages = initial_pages(memories)?;
                address = Some(u32::try_from(pages * PAGE_BYTES)?);
                let seed_pages = (seed.len() as u64).div_ceil(PAGE_BYTES);
                seeded.section(&memory_section(pages + seed_pages));
            }
            Payload::DataCountSection { count, .. } => {
                seeded.section(&DataCountSection { count: count + 1 });
            }
            Payload::DataSection(segments) => {
                let address = address.context("the module has no memory")?;
                seeded.section(&data_section(module, segments, address, &seed)?);
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    let data = slice(module, range);
                    seeded.section(&RawSection { id, data });
                }
            }
        }
    }
    Ok(seeded.finish())
}

fn encode_seed(package: &Package) -> postcard::Result<Vec<u8>> {
    let chunks = package
        .chunks
        .iter()
        .map(|(digest, chunk)| (digest.as_str(), &chunk[..]))
        .collect();
    postcard::to_stdvec(&Seed {
        manifest: &package.manifest,
        chunks,
    })
}

fn initial_pages(memories: MemorySectionReader<'_>) -> Result<u64> {
    let memories = memories.into_iter().collect::<Result<Vec<_>, _>>()?;
    match memories[..] {
        [memory] if memory.maximum.is_none() && !memory.memory64 => Ok(memory.initial),
        _ => bail!("the module must have one memory, with no maximum"),
    }
}

fn memory_section(pages: u64) -> MemorySection {
    let mut section = MemorySection::new();
    section.memory(MemoryType {
        minimum: pages,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    section
}

/// The module's own segments, with the seed's location filled in, and then the seed.
fn data_section(
    module: &[u8],
    segments: DataSectionReader<'_>,
    address: u32,
    seed: &[u8],
) -> Result<DataSection> {
    let length = u32::try_from(seed.len())?;
    let location = [address.to_le_bytes(), length.to_le_bytes()].concat();

    let mut section = DataSection::new();
    let mut found_marker = false;
    for segment in segments {
        let mut encoded = slice(module, segment?.range).to_vec();
        if !found_marker && let Some(field) = after_marker(&mut encoded, location.len()) {
            field.copy_from_slice(&location);
            found_marker = true;
        }
        section.raw(&encoded);
    }
    ensure!(found_marker, "the module has no place for a seed");

    let offset = ConstExpr::i32_const(address.cast_signed());
    section.active(0, &offset, seed.iter().copied());
    Ok(section)
}

/// The `length` bytes that follow the marker, if `segment` holds it.
fn after_marker(segment: &mut [u8], length: usize) -> Option<&mut [u8]> {
    let marker = segment
        .array_windows()
        .position(|window| *window == SEED_MARKER)?;
    let start = marker + SEED_MARKER.len();
    segment.get_mut(start..start + length)
}

fn slice(module: &[u8], range: Range<u64>) -> &[u8] {
    &module[range.start as usize..range.end as usize]
}
