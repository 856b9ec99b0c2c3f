use signalbox_compiler::Package;
use signalbox_deploy::image::with_seed;
use signalbox_protocol::bundle::{SEED_MARKER, Seed};
use wasm_encoder::{
    ConstExpr, CustomSection, DataCountSection, DataSection, MemorySection, MemoryType, Module,
};
use wasmparser::{DataKind, Operator, Parser, Payload};

const PAGE_BYTES: usize = 1 << 16;
const OWN_PAGES: usize = 17;
/// The marker's address in the module's memory.
const MARKER_ADDRESS: usize = 1024;
const CUSTOM_SECTION: &[u8] = b"some other section";

/// A module with one memory, and with `data` at [`MARKER_ADDRESS`].
fn module(data: &[u8], maximum_pages: Option<u64>) -> Vec<u8> {
    let mut memories = MemorySection::new();
    memories.memory(MemoryType {
        minimum: OWN_PAGES as u64,
        maximum: maximum_pages,
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    let mut segments = DataSection::new();
    let offset = ConstExpr::i32_const(MARKER_ADDRESS as i32);
    segments.active(0, &offset, data.to_vec());

    let mut module = Module::new();
    module.section(&memories);
    module.section(&DataCountSection { count: 1 });
    module.section(&segments);
    module.section(&CustomSection {
        name: "other".into(),
        data: CUSTOM_SECTION.into(),
    });
    module.finish()
}

/// The marker, and room for an address and a length.
fn placeholder() -> Vec<u8> {
    [&SEED_MARKER[..], &[0xff; 8]].concat()
}

/// A package that is just over one page long.
fn package() -> Package {
    Package {
        id: "id".to_owned(),
        manifest: "{}".into(),
        chunks: [("digest".to_owned(), vec![7_u8; PAGE_BYTES].into())].into(),
    }
}

/// The memory that a runtime would start the module with.
fn initial_memory(module: &[u8]) -> Vec<u8> {
    let mut memory = Vec::new();
    let mut declared_segments = 0;
    for payload in Parser::new(0).parse_all(module) {
        match payload.unwrap() {
            Payload::MemorySection(memories) => {
                let pages = memories.into_iter().next().unwrap().unwrap().initial;
                memory.resize(pages as usize * PAGE_BYTES, 0);
            }
            Payload::DataCountSection { count, .. } => declared_segments = count,
            Payload::DataSection(segments) => {
                assert_eq!(segments.count(), declared_segments);
                for segment in segments {
                    let segment = segment.unwrap();
                    let start = address_of(&segment.kind);
                    memory[start..start + segment.data.len()].copy_from_slice(segment.data);
                }
            }
            _ => {}
        }
    }
    memory
}

fn address_of(segment: &DataKind<'_>) -> usize {
    let DataKind::Active { offset_expr, .. } = segment else {
        panic!("a passive segment is not loaded");
    };
    match offset_expr.get_operators_reader().read().unwrap() {
        Operator::I32Const { value } => value as usize,
        other => panic!("the offset is {other:?}"),
    }
}

fn read_u32(memory: &[u8], address: usize) -> usize {
    u32::from_le_bytes(*memory[address..].first_chunk().unwrap()) as usize
}

#[test]
fn the_marker_leads_to_the_bundle_in_pages_of_its_own() {
    let package = package();
    let seeded = with_seed(&module(&placeholder(), None), &package).unwrap();
    let memory = initial_memory(&seeded);
    assert_eq!(memory.len(), (OWN_PAGES + 2) * PAGE_BYTES);

    let after_marker = MARKER_ADDRESS + SEED_MARKER.len();
    let address = read_u32(&memory, after_marker);
    let length = read_u32(&memory, after_marker + 4);
    assert_eq!(address, OWN_PAGES * PAGE_BYTES);
    let seed: Seed = postcard::from_bytes(&memory[address..address + length]).unwrap();
    assert_eq!(seed.manifest, &package.manifest[..]);
    assert_eq!(seed.chunks["digest"], &package.chunks["digest"][..]);
}

#[test]
fn other_sections_are_kept() {
    let seeded = with_seed(&module(&placeholder(), None), &package()).unwrap();
    assert!(seeded.ends_with(CUSTOM_SECTION));
}

#[test]
fn a_module_without_the_marker_is_refused() {
    let error = with_seed(&module(b"other data", None), &package()).unwrap_err();
    assert_eq!(error.to_string(), "the module has no place for a seed");
}

#[test]
fn a_memory_with_a_maximum_is_refused() {
    let error = with_seed(&module(&placeholder(), Some(32)), &package()).unwrap_err();
    assert!(error.to_string().contains("no maximum"), "{error}");
}
