//! `signalbox explain`: every decision for one request, with no traffic.

use std::fmt::Display;
use std::io::{IsTerminal, Read};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use signalbox_protocol::callout::Caller;
use signalbox_protocol::policy::Api;
use signalbox_server::{Effects, Explanation, Probe, Sidecar, explain};

use crate::options::{ConfigFile, parse_header};
use crate::output::{Output, excerpt};

const PASSAGE_CHARACTERS: usize = 80;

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
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    #[arg(value_parser = parse_header::<String, String>)]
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

impl From<ApiName> for Api {
    fn from(name: ApiName) -> Self {
        match name {
            ApiName::Chat => Self::Chat,
            ApiName::Responses => Self::Responses,
            ApiName::Messages => Self::Messages,
        }
    }
}

impl Explain {
    pub async fn run(self) -> Result<()> {
        let project = self.config.load()?;
        let mut probe = match &self.text {
            Some(text) => Probe::chat(&[], text, None),
            None => {
                let body = read_body(project.policy.limits.max_body_bytes)?;
                Probe::body(self.api.map(Api::from), body)
            }
        };
        probe.caller = Caller {
            tenant: self.tenant,
            user: self.user,
        };
        probe.headers = self.headers;
        let effects = if self.call {
            Effects::Calls
        } else {
            Effects::None
        };

        let sidecar = Sidecar::open(project, String::new()).await?;
        let explanation = explain(&sidecar, probe, effects).await;
        self.output.print(&explanation, render)
    }
}

/// Reads one byte past the limit, so that a body which is too large is refused as in Envoy.
fn read_body(max_bytes: usize) -> Result<Vec<u8>> {
    let stdin = std::io::stdin();
    ensure!(
        !stdin.is_terminal(),
        "give a text, or pipe a request body to standard input"
    );
    let mut body = Vec::new();
    stdin.take(max_bytes as u64 + 1).read_to_end(&mut body)?;
    Ok(body)
}

/// Labelled lines. One with no value is left out.
#[derive(Default)]
struct Table(String);

impl Table {
    fn row(&mut self, label: &str, value: impl Display) {
        let value = value.to_string();
        if !value.is_empty() {
            self.0 += &format!("{label:<10}{value}\n");
        }
    }
}

fn render(explanation: &Explanation) -> String {
    let mut table = Table::default();
    table.row("query", explanation.query.as_deref().unwrap_or_default());
    add_classification(&mut table, explanation);
    table.row(
        "upstream",
        explanation.upstream.as_deref().unwrap_or_default(),
    );
    if let Some(version) = &explanation.kb_version {
        table.row("knowledge", format!("version {version}"));
    }
    for (rank, passage) in (1..).zip(&explanation.passages) {
        let start = excerpt(&passage.text, PASSAGE_CHARACTERS);
        table.row("passage", format!("[{rank}] {}: {start}", passage.source));
    }
    add_token_budget(&mut table, explanation);
    let skipped: Vec<_> = explanation
        .degraded
        .iter()
        .map(|step| step.as_str())
        .collect();
    table.row("skipped", skipped.join(", "));
    table.row("reply", explanation.reply.as_deref().unwrap_or_default());
    if let Some(error) = &explanation.error {
        let status = explanation.status.unwrap_or_default();
        table.row("refused", format!("{status} {error}"));
    }
    table.0
}

fn add_classification(table: &mut Table, explanation: &Explanation) {
    let (Some(intent), Some(signals)) = (&explanation.intent, &explanation.signals) else {
        return;
    };
    let confidence = signals.confidence;
    let tier = signals.tier.as_str();
    table.row(
        "intent",
        format!("{intent} (confidence {confidence:.2}, tier {tier})"),
    );

    let mut scores = Vec::new();
    for score in &signals.scores {
        scores.push(format!("{} {:.2}", score.intent, score.probability));
    }
    table.row("scores", scores.join(", "));

    let mut captures = Vec::new();
    for (name, value) in &signals.captures {
        captures.push(format!("{name}={value}"));
    }
    table.row("captures", captures.join(" "));

    let complexity = signals.complexity.as_str();
    let priority = signals.priority.as_str();
    let language = signals.language.as_str();
    table.row(
        "signals",
        format!("{complexity}, {priority} priority, {language}"),
    );

    let route = explanation.route.as_deref();
    table.row(
        "route",
        route.unwrap_or("none, so the request is passed on"),
    );
}

fn add_token_budget(table: &mut Table, explanation: &Explanation) {
    if let Some(tokens) = &explanation.tokens {
        let window = tokens.window.map_or_default(|size| format!(" of {size}"));
        let accuracy = if tokens.exact {
            "exact"
        } else {
            "estimated, with a 10% margin"
        };
        table.row("tokens", format!("{}{window}, {accuracy}", tokens.input));
    }
    if let Some(trimmed) = explanation.trimmed {
        let counts = format!(
            "{} messages, {} tool results, {} passages",
            trimmed.messages, trimmed.tool_results, trimmed.passages
        );
        table.row("trimmed", counts);
    }
}
