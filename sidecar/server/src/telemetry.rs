//! Logs, and spans for the requests that arrive with a sampled W3C trace context.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use axum::http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use signalbox_runtime::LogWriter;
use tracing::{Metadata, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// The header that carries a W3C trace context.
pub const TRACEPARENT: &str = "traceparent";

const LOG_FILTER_VARIABLE: &str = "SIGNALBOX_LOG";
const DEFAULT_LOG_FILTER: &str = "warn,signalbox=info,tk_encode=error";
const ENDPOINT_VARIABLES: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
];

/// The process's logging and tracing. Dropping it sends the spans that still wait.
pub struct Telemetry {
    provider: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Call it outside the async runtime: the exporter has a blocking client.
    pub fn start() -> Result<Self> {
        let provider = if ENDPOINT_VARIABLES.into_iter().any(is_set) {
            Some(tracer_provider()?)
        } else {
            None
        };
        let log_filter = EnvFilter::try_from_env(LOG_FILTER_VARIABLE)
            .unwrap_or_else(|_| EnvFilter::new(DEFAULT_LOG_FILTER));
        let logs = fmt::layer()
            .with_writer(LogWriter::default)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false)
            .with_filter(log_filter);
        let spans = provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("signalbox"))
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false)
                .with_filter(filter_fn(is_exported))
        });
        tracing_subscriber::registry().with(logs).with(spans).init();
        Ok(Self { provider })
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.provider
            && let Err(error) = provider.shutdown()
        {
            tracing::warn!("the last spans were not sent: {error}");
        }
    }
}

/// Our own spans and no events, so that no log line leaves with a trace.
fn is_exported(metadata: &Metadata<'_>) -> bool {
    metadata.is_span() && metadata.target().starts_with("signalbox")
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn tracer_provider() -> Result<SdkTracerProvider> {
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()
        .context("cannot export spans")?;
    let mut resource = Resource::builder();
    if !is_set("OTEL_SERVICE_NAME") {
        resource = resource.with_service_name("signalbox");
    }
    // The mesh decides what is sampled. Polls and probes have no parent, and would drown the rest.
    let sampler = Sampler::ParentBased(Sampler::AlwaysOff.into());
    Ok(SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(resource.build())
        .with_sampler(sampler)
        .build())
}

/// Makes `span` a child of the context in `headers`, and leaves its own there for the calls that
/// the handler makes.
pub fn continue_trace(span: &Span, headers: &mut HeaderMap) {
    if !headers.contains_key(TRACEPARENT) {
        return;
    }
    let propagator = TraceContextPropagator::new();
    let parent = propagator.extract(&HeaderExtractor(headers));
    if span.set_parent(parent).is_ok() {
        propagator.inject_context(&span.context(), &mut HeaderInjector(headers));
    }
}

/// The trace id in a `traceparent`, which reads `version-trace-parent-flags`.
pub fn trace_id(traceparent: &str) -> Option<String> {
    traceparent.split('-').nth(1).map(str::to_owned)
}
