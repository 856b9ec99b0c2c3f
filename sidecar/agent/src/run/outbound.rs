//! The headers of the loop's call of an upstream, which are those that the filter would have sent.

use reqwest::RequestBuilder;
use signalbox_protocol::headers;
use signalbox_protocol::policy::Upstream;

use super::job::Job;

/// The client's headers that every upstream is given.
const FORWARDED_HEADERS: [&str; 7] = [
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-request-id",
];

/// A call of `upstream` that lacks only its body.
pub fn request(job: &Job, upstream: &Upstream) -> Result<RequestBuilder, String> {
    let mut request = job.host.request(upstream, job.api())?;
    request = copy_headers(request, job, &FORWARDED_HEADERS);
    if forwards_credentials(job, upstream) {
        request = copy_headers(request, job, &headers::CREDENTIALS);
    }
    let ticket = &job.ticket;
    let own_headers = [
        ("content-type", Some("application/json")),
        // A compressing proxy would hold a stream's events back.
        ("accept-encoding", Some("identity")),
        (headers::INTENT, Some(&ticket.intent)),
        (headers::ROUTE, Some(&job.route.name)),
        (headers::UPSTREAM, Some(&upstream.name)),
        (headers::PRIORITY, Some(ticket.priority.as_str())),
        (headers::KB_VERSION, ticket.kb_version.as_deref()),
    ];
    for (name, value) in own_headers {
        if let Some(value) = value {
            request = request.header(name, value.replace(char::is_control, " "));
        }
    }
    Ok(request)
}

fn copy_headers(mut request: RequestBuilder, job: &Job, names: &[&'static str]) -> RequestBuilder {
    for &name in names {
        for value in job.headers.get_all(name) {
            request = request.header(name, value);
        }
    }
    request
}

/// Whether `upstream` is given the client's credentials. One with a key of its own never is.
fn forwards_credentials(job: &Job, upstream: &Upstream) -> bool {
    let is_original_origin = job
        .ticket
        .home
        .is_some_and(|original| origin(job.upstream(original)) == origin(upstream));
    upstream.key_variable.is_none() && (is_original_origin || upstream.forward_credentials)
}

fn origin(upstream: &Upstream) -> Option<&str> {
    let address = upstream.address.as_ref()?;
    Some(&address.origin)
}
