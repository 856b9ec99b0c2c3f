use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use crate::image;
use crate::render::endpoint::Endpoint;

const SHA256_HEX_DIGITS: usize = 64;

/// Where a mesh's proxies find the sidecar and the module.
#[derive(Args)]
pub struct Sources {
    /// The sidecar's Service.
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "signalbox.signalbox.svc.cluster.local:8081"
    )]
    pub sidecar: String,
    /// The module, as `oci://REPOSITORY@sha256:DIGEST`, `https://…` or `file://…`. By default the
    /// sidecar serves it.
    #[arg(long, value_name = "URL")]
    module: Option<String>,
    /// The hash of a module that is fetched over HTTP, if it is not this binary's own.
    #[arg(long, value_name = "HEX", requires = "module")]
    sha256: Option<String>,
    /// The Secret with which an `oci://` module is pulled.
    #[arg(long, value_name = "NAME", requires = "module")]
    pub pull_secret: Option<String>,
}

/// Where a proxy gets the module, with the hash that pins it.
pub(crate) enum ModuleSource {
    Image { url: String, sha256: String },
    Http { url: String, sha256: String },
    File(String),
}

impl Sources {
    /// `own_module` is the one that the sidecar serves.
    pub(crate) fn module_source(&self, own_module: &[u8]) -> Result<ModuleSource> {
        let url = match &self.module {
            Some(url) => url.clone(),
            None => format!("http://{}/filter.wasm", self.sidecar),
        };
        match url.split_once("://") {
            Some(("oci", reference)) => {
                let (_, digest) = reference.split_once("@sha256:").context(
                    "pin the image as oci://REPOSITORY@sha256:DIGEST; `signalbox package` prints \
                     the digest",
                )?;
                let sha256 = parse_sha256(digest)?;
                Ok(ModuleSource::Image { url, sha256 })
            }
            Some(("http" | "https", _)) => {
                let sha256 = match &self.sha256 {
                    Some(digest) => parse_sha256(digest)?,
                    None => image::sha256(own_module),
                };
                Ok(ModuleSource::Http { url, sha256 })
            }
            Some(("file", path)) => Ok(ModuleSource::File(path.to_owned())),
            _ => bail!("--module must start with oci://, https://, http:// or file://"),
        }
    }

    pub(super) fn sidecar_endpoint(&self) -> Result<Endpoint> {
        let endpoint = Endpoint::parse(&format!("http://{}", self.sidecar))?;
        ensure!(
            endpoint.host.contains('.'),
            "give --sidecar in full, as NAME.NAMESPACE.svc.cluster.local:PORT"
        );
        Ok(endpoint)
    }
}

fn parse_sha256(digest: &str) -> Result<String> {
    let is_hex = digest.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
    ensure!(
        is_hex && digest.len() == SHA256_HEX_DIGITS,
        "a SHA-256 digest is 64 hex digits, in lower case"
    );
    Ok(digest.to_owned())
}
