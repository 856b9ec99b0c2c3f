//! `signalbox package`: writes the filter as an OCI image.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use signalbox_deploy::image;

use crate::FILTER_MODULE;
use crate::options::ConfigFile;
use crate::output::Output;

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
struct PackageSummary {
    tag: &'static str,
    digest: String,
    module_sha256: String,
    /// The id of the bundle that the module holds.
    seed: Option<String>,
}

impl Package {
    pub fn run(self) -> Result<()> {
        let mut module = FILTER_MODULE.to_vec();
        let mut seed = None;
        if self.seed {
            let bundle = self.config.load()?.compile()?.package;
            module = image::with_seed(&module, &bundle)?;
            seed = Some(bundle.id);
        }
        let digest = image::write_layout(&self.folder, &module, TAG)?;
        std::fs::write(self.folder.join("plugin.wasm"), &module)
            .context("cannot write plugin.wasm")?;
        let summary = PackageSummary {
            tag: TAG,
            digest,
            module_sha256: image::sha256(&module),
            seed,
        };
        self.output.print(&summary, |summary| self.render(summary))
    }

    fn render(&self, summary: &PackageSummary) -> String {
        let folder = self.folder.display();
        let digest = &summary.digest;
        format!(
            "push it:  oras cp --from-oci-layout {folder}:{TAG} REPOSITORY:{TAG}\n\
             use it:   signalbox render istio --module oci://REPOSITORY@{digest}"
        )
    }
}
