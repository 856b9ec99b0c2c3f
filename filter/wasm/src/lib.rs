//! The proxy-wasm adapter: callbacks in, host calls out. Every decision is `signalbox-core`'s, in
//! its module `plugin`.
#![cfg(target_arch = "wasm32")]
// The SDK's entry point has none.
#![allow(missing_docs)]
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::unreachable,
    clippy::indexing_slicing,
    clippy::string_slice,
    clippy::arithmetic_side_effects
)]

mod callbacks;
mod host;
mod logger;
mod seed;

#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

proxy_wasm::main! {{
    logger::install();
    proxy_wasm::set_root_context(|_| Box::new(callbacks::Root::default()));
}}
