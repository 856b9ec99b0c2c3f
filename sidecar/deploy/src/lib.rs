//! What puts Signalbox in a proxy: manifests, the OCI image, and the probes of `signalbox doctor`.

pub mod doctor;
pub mod image;
pub mod render;
