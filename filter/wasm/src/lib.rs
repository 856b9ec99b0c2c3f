//! The proxy-wasm adapter: callbacks in, host calls out.
