//! The bundle that `signalbox package --seed` may have added to this module.
#![expect(
    unsafe_code,
    reason = "the seed is added after linking, so the compiler cannot know of it"
)]

use signalbox_protocol::bundle::SEED_MARKER;

#[repr(C)]
struct Place {
    marker: [u8; SEED_MARKER.len()],
    address: usize,
    length: usize,
}

/// The packager finds this by its marker, and overwrites the rest. The values are not zero, or the
/// linker could leave those bytes out of the file.
static PLACE: Place = Place {
    marker: SEED_MARKER,
    address: usize::MAX,
    length: usize::MAX,
};

pub fn embedded() -> Option<&'static [u8]> {
    // SAFETY: it reads a static. The read is volatile so that it is not folded into the values
    // above.
    let Place {
        address, length, ..
    } = unsafe { std::ptr::read_volatile(&PLACE) };
    // SAFETY: the packager put `length` bytes at `address`, in pages of their own that nothing
    // writes to.
    (address != usize::MAX).then(|| unsafe {
        std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), length)
    })
}
