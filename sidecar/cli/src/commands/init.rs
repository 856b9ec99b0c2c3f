//! `signalbox init`: writes a small working project.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use signalbox_compiler::config::Config;

use crate::options::DEFAULT_CONFIG;
use crate::output::{json_schema, print};

const CONFIG: &str = include_str!("../../../../examples/starter/signalbox.yaml");
const FAQ: &str = include_str!("../../../../examples/starter/docs/faq.md");
/// The files that users go on to edit, which are never overwritten.
const STARTER: [(&str, &str); 2] = [(DEFAULT_CONFIG, CONFIG), ("docs/faq.md", FAQ)];

#[derive(Args)]
pub struct Init {
    /// Where to write it.
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Init {
    pub fn run(self) -> Result<()> {
        for (name, _) in STARTER {
            let path = self.dir.join(name);
            ensure!(
                !path.exists(),
                "{} already exists, so nothing was written",
                path.display()
            );
        }
        for (name, content) in STARTER {
            self.write(name, content)?;
        }
        self.write("signalbox.schema.json", &json_schema::<Config>())?;
        self.write(".signalbox/.gitignore", "*\n")?;
        let config = self.dir.join(DEFAULT_CONFIG);
        print(&format!("Next: signalbox up -c {}", config.display()))
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        let path = self.dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&self.dir))
            .and_then(|()| std::fs::write(&path, content))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
