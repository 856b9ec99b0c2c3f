//! The filter as an OCI image in the format that Istio and Envoy Gateway pull.

mod seed;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use signalbox_files::write_atomically;

pub use self::seed::with_seed;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// The SHA-256 digest of `content`, in lower-case hex.
pub fn sha256(content: &[u8]) -> String {
    Sha256::digest(content)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Writes an image layout and returns its manifest's digest, which depends on nothing but `module`.
pub fn write_layout(folder: &Path, module: &[u8], tag: &str) -> Result<String> {
    let write = |name: &str, content: &[u8]| {
        let path = folder.join(name);
        write_atomically(&path, content).with_context(|| format!("cannot write {}", path.display()))
    };
    let blob = |kind: &str, content: &[u8]| -> Result<Value> {
        let hash = sha256(content);
        write(&format!("blobs/sha256/{hash}"), content)?;
        Ok(json!({"mediaType": kind, "digest": format!("sha256:{hash}"), "size": content.len()}))
    };
    let archive = archive(module)?;
    let mut layer = GzEncoder::new(Vec::new(), flate2::Compression::default());
    layer.write_all(&archive)?;
    let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&archive))]});
    // Istio asks a registry for this platform, whatever the node's own.
    let config = json!({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": rootfs});
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": blob("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?,
        "layers": [blob("application/vnd.oci.image.layer.v1.tar+gzip", &layer.finish()?)?],
    });
    let mut entry = blob(MANIFEST_TYPE, manifest.to_string().as_bytes())?;
    entry["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
    write("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    write(
        "index.json",
        json!({"schemaVersion": 2, "manifests": [entry]})
            .to_string()
            .as_bytes(),
    )?;
    Ok(entry["digest"].as_str().unwrap_or_default().to_owned())
}

fn archive(module: &[u8]) -> std::io::Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    header.set_size(module.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, "plugin.wasm", module)?;
    archive.into_inner()
}
