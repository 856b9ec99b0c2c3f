use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use signalbox_compiler::config::Config;

macro_rules! starter {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../examples/starter/", $name)))),*]
    };
}

const STARTER: [(&str, &str); 2] = starter!("signalbox.yaml", "docs/faq.md");

#[derive(Args)]
pub struct Init {
    /// Where to write it.
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let schema = super::schema::<Config>();
        let extras = [
            ("signalbox.schema.json", schema.as_str()),
            (".signalbox/.gitignore", "*\n"),
        ];
        for (name, _) in STARTER {
            let path = self.dir.join(name);
            ensure!(
                !path.exists(),
                "{} already exists, so nothing was written",
                path.display()
            );
        }
        for (name, content) in STARTER.into_iter().chain(extras) {
            let path = self.dir.join(name);
            let written = std::fs::create_dir_all(path.parent().unwrap_or(&self.dir))
                .and_then(|()| std::fs::write(&path, content));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        super::print(&format!(
            "Next: signalbox up -c {}",
            self.dir.join("signalbox.yaml").display()
        ))
    }
}
