//! The tool registry and executor.
