//! The bundle reader: nothing that a sidecar sends makes loading panic, nor a request under what
//! was loaded.
#![no_main]

use signalbox_core::bundle::{Loader, Need};
use signalbox_core::exchange::{Exchange, Proxy, Step};
use signalbox_core::head::Head;
use signalbox_protocol::VERSION;
use signalbox_protocol::bundle::{Manifest, Part, PartKind, digest};
use signalbox_protocol::policy::Api;

const KINDS: [PartKind; 5] = [
    PartKind::Policy,
    PartKind::Rewriter,
    PartKind::Rules,
    PartKind::Model,
    PartKind::Tokenizer,
];
/// `seed.py` joins a real bundle's parts with this.
const SEPARATOR: &[u8] = b"<<PART>>";
const REQUEST: &str = r#"{"messages": [{"role": "user", "content": "refund 退款"}, {"role": "assistant", "content": "ok"},
    {"role": "user", "content": "and for order 12 with 2fa?"}]}"#;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Loader::default().receive(input);

    let mut contents = Vec::new();
    let mut rest = input;
    while let Some(end) = rest
        .windows(SEPARATOR.len())
        .position(|window| window == SEPARATOR)
    {
        contents.push(&rest[..end]);
        rest = &rest[end + SEPARATOR.len()..];
    }
    let parts = KINDS.iter().zip(&contents).map(|(kind, content)| Part {
        kind: *kind,
        chunks: vec![digest(content)],
    });
    let manifest = Manifest {
        version: VERSION,
        id: "0".into(),
        parts: parts.collect(),
    };
    let mut loader = Loader::default();
    let _ = loader.receive(&serde_json::to_vec(&manifest).unwrap());
    while let Need::Chunk(wanted) = loader.need() {
        let content = contents
            .iter()
            .find(|content| digest(content) == wanted)
            .unwrap();
        let _ = loader.receive(content);
    }
    let Some(bundle) = loader.current() else {
        return;
    };
    let mut exchange = Exchange::new(
        bundle.clone(),
        Api::Chat,
        Head::default(),
        Default::default(),
        0,
    );
    if let Step::Call(..) = exchange.begin(&Proxy::default(), REQUEST.into()) {
        exchange.resume(&Proxy::default(), None);
    }
});
