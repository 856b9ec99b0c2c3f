use std::borrow::Cow;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;

use super::{ConfigFile, Output};
use signalbox_deploy::image;

const TAG: &str = env!("CARGO_PKG_VERSION");

#[derive(Args)]
pub struct Package {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
    /// The folder for the OCI image layout. The bare module is left in it too, as plugin.wasm.
    folder: PathBuf,
    /// Put the config's bundle in the module, so that a proxy can start while the sidecar is down.
    #[arg(long)]
    seed: bool,
}

#[derive(Serialize)]
struct Report {
    tag: &'static str,
    digest: String,
    module_sha256: String,
    seed: Option<String>,
}

impl Package {
    pub fn run(self) -> Result<()> {
        let bundle = if self.seed {
            Some(self.config.load()?.compile()?.package)
        } else {
            None
        };
        let module = match &bundle {
            Some(bundle) => Cow::Owned(image::with_seed(crate::FILTER_MODULE, bundle)?),
            None => Cow::Borrowed(crate::FILTER_MODULE),
        };
        let digest = image::write_layout(&self.folder, &module, TAG)?;
        std::fs::write(self.folder.join("plugin.wasm"), &module)
            .context("cannot write plugin.wasm")?;
        let report = Report {
            tag: TAG,
            digest,
            module_sha256: image::sha256(&module),
            seed: bundle.map(|it| it.id),
        };
        self.output.print(&report, |Report { digest, .. }| {
            format!(
                "push it:  oras cp --from-oci-layout {}:{TAG} REPOSITORY:{TAG}\n\
                 use it:   signalbox render istio --module oci://REPOSITORY@{digest}",
                self.folder.display()
            )
        })
    }
}
