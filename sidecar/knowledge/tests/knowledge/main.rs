//! The crate's behaviour, with real files and the real default model.

mod compatibility;
mod eval;
mod feedback;
mod replicas;
mod search;
mod sources;
mod support;
mod tenants;
mod versions;
mod writes;
