//! `signalbox tool import`: writes descriptors for an OpenAPI document or an MCP server.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde::Serialize;
use signalbox_tools::Registry;
use signalbox_tools::operate::{ImportOptions, Imported, McpServer, import_openapi, read_openapi};

use super::maintain::isolated_executor;
use crate::options::ConfigFile;
use crate::output::Output;

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub struct Import {
    /// An OpenAPI 3 document, in JSON or YAML: a file or a URL.
    #[arg(group = "source")]
    document: Option<String>,
    /// An MCP server's URL.
    #[arg(long, group = "source", value_name = "URL")]
    mcp: Option<String>,
    /// After `--`, the command that starts an MCP server. Descriptors run it in their own folder,
    /// so give full paths.
    #[arg(last = true, group = "source")]
    command: Vec<String>,
    /// The folder for the descriptors.
    #[arg(short, long, value_name = "DIR", default_value = "tools")]
    out: PathBuf,
    /// The service's base URL, in place of the document's.
    #[arg(long, visible_alias = "base-url", value_name = "URL")]
    server: Option<String>,
    /// Starts every tool's name.
    #[arg(long, default_value = "")]
    prefix: String,
    /// The entry of `tools.credentials` that the tools send.
    #[arg(long, value_name = "NAME")]
    credential: Option<String>,
    /// Replace descriptors that exist.
    #[arg(long)]
    force: bool,
}

#[derive(Default, Serialize)]
struct ImportSummary {
    imported: Vec<Written>,
    failed: Vec<Failed>,
}

#[derive(Serialize)]
struct Written {
    name: String,
    origin: String,
    file: PathBuf,
}

#[derive(Serialize)]
struct Failed {
    origin: String,
    reason: String,
}

impl Import {
    /// Says whether everything was imported.
    pub async fn run(self, config: &ConfigFile, output: &Output) -> Result<bool> {
        let tools = self.read(config).await?;
        ensure!(!tools.is_empty(), "there is nothing to import");
        for tool in &tools {
            let file = self.file_of(&tool.name);
            ensure!(
                self.force || !file.exists(),
                "{} exists, so nothing was written; use --force, --prefix or another --out",
                file.display()
            );
        }

        let mut summary = ImportSummary::default();
        for tool in tools {
            let origin = tool.origin;
            match tool.descriptor {
                Ok(descriptor) => {
                    let name = tool.name;
                    let file = self.write(&name, &serde_saphyr::to_string(&descriptor)?)?;
                    summary.imported.push(Written { name, origin, file });
                }
                Err(reason) => summary.failed.push(Failed { origin, reason }),
            }
        }
        output.print(&summary, |summary| self.render(summary))?;
        Ok(summary.failed.is_empty())
    }

    async fn read(&self, config: &ConfigFile) -> Result<Vec<Imported>> {
        let mut options = ImportOptions {
            server: self.server.clone(),
            prefix: self.prefix.clone(),
            credential: self.credential.clone(),
            source: None,
        };
        if let Some(document) = &self.document {
            let parsed = read_openapi(document, Path::new("")).await?;
            options.source = Some(self.location_for_descriptors(document)?);
            return Ok(import_openapi(&parsed, &options)?);
        }

        let server = match &self.mcp {
            Some(url) => McpServer::Url(url.clone()),
            None => McpServer::Command(self.command.clone()),
        };
        // Only a credential needs the config.
        let registry = match self.credential {
            Some(_) => config.load()?.tools,
            None => Registry::default(),
        };
        let executor = isolated_executor(registry)?;
        Ok(executor.import_mcp(&server, &options).await?)
    }

    /// A URL as it is, and a file by its path from the descriptors' folder, so that the project can
    /// move.
    fn location_for_descriptors(&self, document: &str) -> Result<String> {
        if document.contains("://") {
            return Ok(document.to_owned());
        }
        std::fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot create {}", self.out.display()))?;
        let folder = self.out.canonicalize()?;
        let file = Path::new(document).canonicalize()?;
        Ok(relative_path(&folder, &file).display().to_string())
    }

    fn file_of(&self, name: &str) -> PathBuf {
        self.out.join(format!("{name}.yaml"))
    }

    fn write(&self, name: &str, descriptor: &str) -> Result<PathBuf> {
        let file = self.file_of(name);
        std::fs::create_dir_all(&self.out)
            .and_then(|()| std::fs::write(&file, descriptor))
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(file)
    }

    fn render(&self, summary: &ImportSummary) -> String {
        let mut lines = Vec::new();
        for Failed { origin, reason } in &summary.failed {
            lines.push(format!("not imported: {origin}: {reason}"));
        }
        let count = summary.imported.len();
        let folder = self.out.display();
        lines.push(format!(
            "Wrote {count} tools to {folder}. \
             Keep those that a model needs, and add `when_to_use` and `when_not_to_use`."
        ));
        lines.join("\n")
    }
}

/// The way from `folder` to `file`, which are both absolute.
fn relative_path(folder: &Path, file: &Path) -> PathBuf {
    let pairs = folder.components().zip(file.components());
    let shared = pairs.take_while(|(left, right)| left == right).count();
    let up = folder
        .components()
        .skip(shared)
        .map(|_| Component::ParentDir);
    let down = file.components().skip(shared);
    up.chain(down).collect()
}
