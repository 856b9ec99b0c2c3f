//! Metrics and a span for each request to the API.

use std::mem::DropGuard;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;
use tracing::field::Empty;

use crate::metrics::{API_DURATION, API_IN_FLIGHT};
use crate::telemetry;

pub async fn observe(route: MatchedPath, mut request: Request, next: Next) -> Response {
    let route = route.as_str();
    let started = Instant::now();
    let in_flight = API_IN_FLIGHT.with_label_values(&[route]);
    in_flight.inc();
    // A request whose caller leaves is dropped halfway, and must stop counting then too.
    let _in_flight = DropGuard::new(in_flight, |gauge| gauge.dec());

    let span = tracing::debug_span!(
        "request",
        otel.name = format!("{} {route}", request.method()),
        otel.kind = "server",
        otel.status_code = Empty,
        http.route = route,
        http.response.status_code = Empty,
    );
    telemetry::continue_trace(&span, request.headers_mut());
    let response = next.run(request).instrument(span.clone()).await;

    let status = response.status();
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("otel.status_code", "error");
    }
    API_DURATION
        .with_label_values(&[route, status.as_str()])
        .observe(started.elapsed().as_secs_f64());
    response
}
