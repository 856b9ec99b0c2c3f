//! The event-stream reader: what it makes of a reply does not depend on how the reply was split.
#![no_main]

use signalbox_wire::observe::Observer;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, reply @ ..] = input else { return };
    let read = |chunk_size: usize| {
        let mut observer = Observer::default();
        for chunk in reply.chunks(chunk_size) {
            observer.feed(chunk);
        }
        (observer.has_seen_text(), observer.finish(|| 1))
    };
    assert_eq!(read(usize::from(*size) + 1), read(usize::MAX));
});
