//! Puts a bundle inside the module, for proxies that start while the sidecar is down.
//!
//! A module cannot read its own file. So the seed becomes one more data segment, in pages added to
//! the end of its first memory, where the allocator never goes, and its place is written after a
//! marker that the filter keeps for this.

use anyhow::{Context, Result, ensure};
use signalbox_compiler::Package;
use signalbox_protocol::bundle::{SEED_MARKER, Seed};

const HEADER_BYTES: usize = 8;
const PAGE_BYTES: u32 = 1 << 16;
const MEMORY_SECTION: u8 = 5;
const DATA_SECTION: u8 = 11;
const DATA_COUNT_SECTION: u8 = 12;
const I32_CONST: u8 = 0x41;
const END: u8 = 0x0b;

/// A copy of `module` that holds the bundle in `package`.
pub fn with_seed(module: &[u8], package: &Package) -> Result<Vec<u8>> {
    let chunks = package
        .chunks
        .iter()
        .map(|(digest, chunk)| (digest.as_str(), &chunk[..]))
        .collect();
    let seed = postcard::to_stdvec(&Seed {
        manifest: &package.manifest,
        chunks,
    })?;
    let length = u32::try_from(seed.len())?;
    let (header, mut rest) = module.split_at(HEADER_BYTES);
    let (mut seeded, mut address) = (header.to_vec(), None);
    while let Some((&id, after_id)) = rest.split_first() {
        // The binary format's unsigned integers are LEB128, as postcard's are.
        let (section, after) = postcard::take_from_bytes::<&[u8]>(after_id)?;
        rest = after;
        let section = match id {
            MEMORY_SECTION => {
                let (count, has_maximum, pages): (u32, u8, u32) = postcard::from_bytes(section)?;
                ensure!(
                    (count, has_maximum) == (1, 0),
                    "the module must have one memory, with no maximum"
                );
                address = Some(pages * PAGE_BYTES);
                postcard::to_stdvec(&(count, has_maximum, pages + length.div_ceil(PAGE_BYTES)))?
            }
            DATA_COUNT_SECTION => {
                postcard::to_stdvec(&(postcard::from_bytes::<u32>(section)? + 1))?
            }
            DATA_SECTION => {
                with_segment(section, address.context("the module has no memory")?, &seed)?
            }
            _ => section.to_vec(),
        };
        seeded = postcard::to_extend(&(id, section), seeded)?;
    }
    Ok(seeded)
}

fn with_segment(section: &[u8], address: u32, seed: &[u8]) -> Result<Vec<u8>> {
    let (count, segments) = postcard::take_from_bytes::<u32>(section)?;
    let mut section = postcard::to_stdvec(&(count + 1))?;
    section.extend_from_slice(segments);
    let marker = section
        .windows(SEED_MARKER.len())
        .position(|window| window == SEED_MARKER);
    let place = marker.context("the module has no place for a seed")? + SEED_MARKER.len();
    section[place..place + 8]
        .copy_from_slice(&[address, seed.len() as u32].map(u32::to_le_bytes).concat());
    // The offset is signed. In five bytes, an address under 2 GiB reads the same either way.
    let offset = [0, 7, 14, 21, 28]
        .map(|shift| (address >> shift) as u8 & 0x7f | if shift < 28 { 0x80 } else { 0 });
    Ok(postcard::to_extend(
        &(0_u8, I32_CONST, offset, END, seed),
        section,
    )?)
}
