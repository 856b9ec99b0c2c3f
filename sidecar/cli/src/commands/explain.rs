use std::io::{IsTerminal, Read};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use signalbox_protocol::callout::Caller;
use signalbox_protocol::policy::Api;

use super::{ConfigFile, Output};
use signalbox_server::Effects;
use signalbox_server::Sidecar;
use signalbox_server::{Explanation, Probe, explain};

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
    /// A user's message. With none, a request body is read from standard input.
    text: Option<String>,
    /// The API that the body on standard input is for. By default Responses if it has `input`, and
    /// else Chat Completions.
    #[arg(long, value_enum, conflicts_with = "text")]
    api: Option<ApiName>,
    /// The tenant that asks.
    #[arg(long)]
    tenant: Option<String>,
    /// The user who asks.
    #[arg(long)]
    user: Option<String>,
    /// A request header, as `name: value`.
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Really call tools, the LLM judge and the LLM rewrite.
    #[arg(long)]
    call: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ApiName {
    Chat,
    Responses,
    Messages,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(':')
        .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
        .ok_or("expected `name: value`")
}

impl Explain {
    pub async fn run(self) -> Result<()> {
        let project = self.config.load()?;
        let mut probe = match &self.text {
            Some(text) => Probe::chat(&[], text, None),
            None => {
                ensure!(
                    !std::io::stdin().is_terminal(),
                    "give a text, or pipe a request body to standard input"
                );
                let mut body = Vec::new();
                std::io::stdin()
                    .take(project.policy.limits.max_body_bytes as u64 + 1)
                    .read_to_end(&mut body)?;
                Probe::body(self.api.map(Api::from), body)
            }
        };
        probe.caller = Caller {
            tenant: self.tenant,
            user: self.user,
        };
        probe.headers = self.headers;
        let sidecar = Sidecar::open(project, String::new()).await?;
        let effects = if self.call {
            Effects::Calls
        } else {
            Effects::None
        };
        self.output
            .print(&explain(&sidecar, probe, effects).await, describe)
    }
}

impl From<ApiName> for Api {
    fn from(name: ApiName) -> Self {
        match name {
            ApiName::Chat => Self::Chat,
            ApiName::Responses => Self::Responses,
            ApiName::Messages => Self::Messages,
        }
    }
}

fn describe(decided: &Explanation) -> String {
    let mut rows = vec![("query", decided.query.clone())];
    if let Some((intent, signals)) = decided.intent.as_ref().zip(decided.signals.as_ref()) {
        let scores: Vec<_> = signals
            .scores
            .iter()
            .map(|score| format!("{} {:.2}", score.intent, score.probability))
            .collect();
        rows.extend([
            (
                "intent",
                Some(format!(
                    "{intent} (confidence {:.2}, tier {})",
                    signals.confidence,
                    signals.tier.as_str()
                )),
            ),
            ("scores", Some(scores.join(", "))),
            (
                "captures",
                Some(
                    signals
                        .captures
                        .iter()
                        .map(|(name, value)| format!("{name}={value} "))
                        .collect(),
                ),
            ),
            (
                "signals",
                Some(format!(
                    "{}, {} priority, {}",
                    signals.complexity.as_str(),
                    signals.priority.as_str(),
                    signals.language.as_str()
                )),
            ),
            (
                "route",
                Some(
                    decided
                        .route
                        .clone()
                        .unwrap_or_else(|| "none, so the request is passed on".to_owned()),
                ),
            ),
        ]);
    }
    rows.extend([
        ("upstream", decided.upstream.clone()),
        (
            "knowledge",
            decided
                .kb_version
                .as_ref()
                .map(|version| format!("version {version}")),
        ),
    ]);
    rows.extend(decided.passages.iter().enumerate().map(|(rank, passage)| {
        let start: String = passage
            .text
            .split_whitespace()
            .flat_map(|word| word.chars().chain([' ']))
            .take(80)
            .collect();
        (
            "passage",
            Some(format!("[{}] {}: {start}", rank + 1, passage.source)),
        )
    }));
    let tokens = decided.tokens.as_ref().map(|tokens| {
        let window = tokens
            .window
            .map(|size| format!(" of {size}"))
            .unwrap_or_default();
        format!(
            "{}{window}, {}",
            tokens.input,
            if tokens.exact {
                "exact"
            } else {
                "estimated, with a 10% margin"
            }
        )
    });
    let trimmed = decided.trimmed.map(|cut| {
        format!(
            "{} messages, {} tool results, {} passages",
            cut.messages, cut.tool_results, cut.passages
        )
    });
    rows.extend([
        ("tokens", tokens),
        ("trimmed", trimmed),
        (
            "skipped",
            Some(
                decided
                    .degraded
                    .iter()
                    .map(|step| step.as_str())
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
        ),
        ("reply", decided.reply.clone()),
        (
            "refused",
            decided
                .error
                .as_ref()
                .map(|error| format!("{} {error}", decided.status.unwrap_or_default())),
        ),
    ]);
    rows.into_iter()
        .filter_map(|(label, value)| {
            Some(format!(
                "{label:<10}{}\n",
                value.filter(|value| !value.is_empty())?
            ))
        })
        .collect()
}
