//! Metrics and a span for each request to the API.

use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use prometheus::IntGauge;
use tracing::Instrument;
use tracing::field::Empty;

use crate::metrics::{API_DURATION, API_IN_FLIGHT};

/// Counts a request for as long as it is served, even if its caller leaves.
struct InFlight(IntGauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub async fn observe(route: MatchedPath, mut request: Request, next: Next) -> Response {
    let (route, started) = (route.as_str(), Instant::now());
    let in_flight = InFlight(API_IN_FLIGHT.with_label_values(&[route]));
    in_flight.0.inc();
    let span = tracing::debug_span!(
        "request",
        otel.name = format!("{} {route}", request.method()),
        otel.kind = "server",
        otel.status_code = Empty,
        http.route = route,
        http.response.status_code = Empty,
    );
    crate::telemetry::join(&span, request.headers_mut());
    let response = next.run(request).instrument(span.clone()).await;
    span.record(
        "http.response.status_code",
        i64::from(response.status().as_u16()),
    );
    if response.status().is_server_error() {
        span.record("otel.status_code", "error");
    }
    API_DURATION
        .with_label_values(&[route, response.status().as_str()])
        .observe(started.elapsed().as_secs_f64());
    response
}
