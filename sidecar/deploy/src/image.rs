//! The filter as an OCI image in the format that Istio and Envoy Gateway pull.

mod seed;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use signalbox_files::write_atomically;

pub use self::seed::with_seed;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
/// The file that proxies look for in the image's layer.
const MODULE_FILE: &str = "plugin.wasm";

/// The SHA-256 digest of `content`, in lower-case hex.
pub fn sha256(content: &[u8]) -> String {
    Sha256::digest(content)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Writes an image layout and returns its manifest's digest, which depends on nothing but `module`.
pub fn write_layout(folder: &Path, module: &[u8], tag: &str) -> Result<String> {
    let archive = archive(module)?;
    // Istio asks a registry for this platform, whatever the node's own.
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&archive))]},
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": write_blob(folder, CONFIG_TYPE, config.to_string().as_bytes())?,
        "layers": [write_blob(folder, LAYER_TYPE, &gzip(&archive)?)?],
    });
    let mut descriptor = write_blob(folder, MANIFEST_TYPE, manifest.to_string().as_bytes())?;
    descriptor["annotations"] = json!({"org.opencontainers.image.ref.name": tag});

    let index = json!({"schemaVersion": 2, "manifests": [descriptor]});
    write_file(folder, "oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    write_file(folder, "index.json", index.to_string().as_bytes())?;
    Ok(descriptor["digest"].as_str().unwrap_or_default().to_owned())
}

/// Stores `content` under its digest, and returns its descriptor.
fn write_blob(folder: &Path, media_type: &str, content: &[u8]) -> Result<Value> {
    let hash = sha256(content);
    write_file(folder, &format!("blobs/sha256/{hash}"), content)?;
    Ok(json!({"mediaType": media_type, "digest": format!("sha256:{hash}"), "size": content.len()}))
}

fn write_file(folder: &Path, name: &str, content: &[u8]) -> Result<()> {
    let path = folder.join(name);
    write_atomically(&path, content).with_context(|| format!("cannot write {}", path.display()))
}

fn gzip(content: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content)?;
    encoder.finish()
}

/// A tar archive of the module, with no time or owner that could change its digest.
fn archive(module: &[u8]) -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_ustar();
    header.set_size(module.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, MODULE_FILE, module)?;
    archive.into_inner()
}
