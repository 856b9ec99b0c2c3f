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
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

const DEFAULT_LOG: &str = "warn,signalbox=info,tk_encode=error";
const ENDPOINT_VARIABLES: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
];

/// Dropping it sends the spans that still wait.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Call it outside the async runtime: the exporter has a blocking client.
    pub fn start() -> Result<Self> {
        let provider = ENDPOINT_VARIABLES
            .into_iter()
            .any(is_set)
            .then(provider)
            .transpose()?;
        let logs = fmt::layer()
            .with_writer(LogWriter::default)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false)
            .with_filter(
                EnvFilter::try_from_env("SIGNALBOX_LOG")
                    .unwrap_or_else(|_| EnvFilter::new(DEFAULT_LOG)),
            );
        let spans = provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("signalbox"))
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false)
                // Our own spans and no events, so that no log line leaves with a trace.
                .with_filter(filter_fn(|it| {
                    it.is_span() && it.target().starts_with("signalbox")
                }))
        });
        tracing_subscriber::registry().with(logs).with(spans).init();
        Ok(Self(provider))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!("the last spans were not sent: {error}");
        }
    }
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn provider() -> Result<SdkTracerProvider> {
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()
        .context("cannot export spans")?;
    let resource = Resource::builder();
    let resource = if is_set("OTEL_SERVICE_NAME") {
        resource
    } else {
        resource.with_service_name("signalbox")
    };
    let builder = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(resource.build());
    // The mesh decides what is sampled. Polls and probes have no parent, and would drown the rest.
    Ok(builder
        .with_sampler(Sampler::ParentBased(Sampler::AlwaysOff.into()))
        .build())
}

/// Makes `span` a child of the context in `headers`, and leaves its own there for the calls that
/// the handler makes.
pub fn join(span: &Span, headers: &mut HeaderMap) {
    let propagator = TraceContextPropagator::new();
    if headers.contains_key("traceparent")
        && span
            .set_parent(propagator.extract(&HeaderExtractor(headers)))
            .is_ok()
    {
        propagator.inject_context(&span.context(), &mut HeaderInjector(headers));
    }
}
