use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde::Serialize;
use signalbox_tools::Registry;
use signalbox_tools::operate::{ImportOptions, Imported, McpServer, import_openapi, read_openapi};

use crate::commands::{ConfigFile, Output};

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
struct Report {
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
        let file_of = |name: &str| self.out.join(format!("{name}.yaml"));
        let existing = tools
            .iter()
            .map(|tool| file_of(&tool.name))
            .find(|file| !self.force && file.exists());
        if let Some(file) = existing {
            anyhow::bail!(
                "{} exists, so nothing was written; use --force, --prefix or another --out",
                file.display()
            );
        }
        let mut report = Report::default();
        for Imported {
            name,
            origin,
            descriptor,
        } in tools
        {
            match descriptor {
                Ok(descriptor) => {
                    let (file, text) = (file_of(&name), serde_saphyr::to_string(&descriptor)?);
                    let written = std::fs::create_dir_all(&self.out)
                        .and_then(|()| std::fs::write(&file, text));
                    written.with_context(|| format!("cannot write {}", file.display()))?;
                    report.imported.push(Written { name, origin, file });
                }
                Err(reason) => report.failed.push(Failed { origin, reason }),
            }
        }
        output.print(&report, |Report { imported, failed }| {
            let failures = failed
                .iter()
                .map(|Failed { origin, reason }| format!("not imported: {origin}: {reason}\n"));
            let advice =
                "Keep those that a model needs, and add `when_to_use` and `when_not_to_use`.";
            failures
                .chain([format!(
                    "Wrote {} tools to {}. {advice}",
                    imported.len(),
                    self.out.display()
                )])
                .collect()
        })?;
        Ok(report.failed.is_empty())
    }

    async fn read(&self, config: &ConfigFile) -> Result<Vec<Imported>> {
        let (server, prefix, credential) = (
            self.server.clone(),
            self.prefix.clone(),
            self.credential.clone(),
        );
        let mut options = ImportOptions {
            server,
            prefix,
            credential,
            source: None,
        };
        if let Some(document) = &self.document {
            let parsed = read_openapi(document, Path::new("")).await?;
            options.source = Some(self.as_seen_from_descriptors(document)?);
            return Ok(import_openapi(&parsed, &options)?);
        }
        let server = self
            .mcp
            .clone()
            .map_or_else(|| McpServer::Command(self.command.clone()), McpServer::Url);
        let registry = if self.credential.is_some() {
            config.load()?.tools
        } else {
            Registry::default()
        };
        Ok(super::alone(registry)?
            .import_mcp(&server, &options)
            .await?)
    }

    /// A URL as it is, and a file by its path from the descriptors' folder, so that the project can
    /// move.
    fn as_seen_from_descriptors(&self, document: &str) -> Result<String> {
        if document.contains("://") {
            return Ok(document.to_owned());
        }
        std::fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot create {}", self.out.display()))?;
        let (folder, file) = (
            self.out.canonicalize()?,
            Path::new(document).canonicalize()?,
        );
        let shared = folder
            .components()
            .zip(file.components())
            .take_while(|(a, b)| a == b)
            .count();
        let up = folder
            .components()
            .skip(shared)
            .map(|_| std::path::Component::ParentDir);
        Ok(up
            .chain(file.components().skip(shared))
            .collect::<PathBuf>()
            .display()
            .to_string())
    }
}
