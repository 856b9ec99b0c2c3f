//! `signalbox doctor`: probes a running deployment.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use reqwest::header::{HeaderName, HeaderValue};
use signalbox_deploy::doctor::{self, Examination, Finding, Verdict};
use url::Url;

use crate::options::{ConfigFile, parse_header};
use crate::output::{Output, exit_code};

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
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    #[arg(value_parser = parse_header::<HeaderName, HeaderValue>)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Also send this message as a real chat, which may call a tool or a paid model.
    #[arg(long, value_name = "TEXT")]
    call: Vec<String>,
    /// The model that those chats ask for.
    #[arg(long, requires = "call")]
    model: Option<String>,
}

impl Doctor {
    pub async fn run(self) -> Result<ExitCode> {
        let project = self.config.load()?;
        let headers = self.headers.into_iter().collect();
        let examination = Examination::new(&project.policy, &self.url, headers)?;
        let mut findings = examination.proxy().await;
        if let Some(sidecar) = &self.sidecar {
            findings.extend(doctor::sidecar(sidecar).await);
        }
        for text in &self.call {
            findings.push(examination.chat(text, self.model.as_deref()).await);
        }
        self.output
            .print(&findings, |findings| findings.iter().map(render).collect())?;
        let has_failed = findings
            .iter()
            .any(|finding| finding.verdict == Verdict::Failed);
        Ok(exit_code(!has_failed))
    }
}

fn render(finding: &Finding) -> String {
    let status = match finding.verdict {
        Verdict::Ok => "ok",
        Verdict::Skipped => "skipped",
        Verdict::Warning => "warning",
        Verdict::Failed => "FAILED",
    };
    format!("{status:8} {:14} {}\n", finding.check, finding.detail)
}
