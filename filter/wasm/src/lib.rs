//! The proxy-wasm adapter: callbacks in, host calls out. Every decision is `signalbox-core`'s.
//!
//! Three of Envoy's rules shape it:
//! - Growing a body past the buffer limit from outside a filter callback re-enters the VM. So
//!   whatever happens to a request later than its own callbacks is done from the root context, with
//!   nothing borrowed (`worker`).
//! - Resuming a request before its last chunk can lose data. So a request waits only once all of it
//!   has come.
//! - Most hosts cannot hold headers while a filter reads the body. So a second instance can hold
//!   them (`holder`).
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

mod allowance;
mod chat;
mod holder;
mod host;
mod link;
mod root;
mod seed;
mod stream;
mod worker;

use proxy_wasm::types::LogLevel;

#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|_| Box::new(root::Root::default()));
}}
