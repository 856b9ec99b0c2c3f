use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use reqwest::header::{HeaderName, HeaderValue};
use url::Url;

use super::{ConfigFile, Output};
use signalbox_deploy::doctor::{Examination, Finding, Verdict};

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
    /// Where clients reach the proxy.
    #[arg(default_value = "http://127.0.0.1:8080")]
    url: Url,
    /// Ask this sidecar too, with SIGNALBOX_ADMIN_TOKEN or SIGNALBOX_TOKEN.
    #[arg(long, value_name = "URL")]
    sidecar: Option<Url>,
    /// A header that clients send, such as their credential or `host`, as `name: value`.
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Also send this message as a real chat, which may call a tool or a paid model.
    #[arg(long, value_name = "TEXT")]
    call: Vec<String>,
    /// The model that those chats ask for.
    #[arg(long, requires = "call")]
    model: Option<String>,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let halves = text
        .split_once(':')
        .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    halves.ok_or("expected `name: value`")
}

impl Doctor {
    pub async fn run(self) -> Result<ExitCode> {
        let project = self.config.load()?;
        let examination = Examination::new(
            &project.policy,
            &self.url,
            self.headers.into_iter().collect(),
        )?;
        let mut findings = examination.proxy().await;
        if let Some(sidecar) = &self.sidecar {
            findings.extend(signalbox_deploy::doctor::sidecar(sidecar).await);
        }
        for text in &self.call {
            findings.push(examination.chat(text, self.model.as_deref()).await);
        }
        let line = |Finding {
                        check,
                        verdict,
                        detail,
                    }: &Finding| {
            let word = match verdict {
                Verdict::Ok => "ok",
                Verdict::Skipped => "skipped",
                Verdict::Warning => "warning",
                Verdict::Failed => "FAILED",
            };
            format!("{word:8} {check:14} {detail}\n")
        };
        self.output
            .print(&findings, |findings| findings.iter().map(line).collect())?;
        Ok(ExitCode::from(u8::from(
            findings
                .iter()
                .any(|finding| finding.verdict == Verdict::Failed),
        )))
    }
}
