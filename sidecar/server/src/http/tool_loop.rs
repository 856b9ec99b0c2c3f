//! Where Envoy brings the requests of loop routes. A ticket admits each, so no token is asked for.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse};
use axum::routing::post;
use futures::{StreamExt, stream};
use signalbox_agent::{Host, Job, LoopRoute, Response, Ticket};
use signalbox_core::mask::Masker;
use signalbox_core::route::Grants;
use signalbox_core::tokens::Counter;
use signalbox_protocol::callout::{Grounding, LOOP_PATH};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Api, Policy, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::reply::Reply;

use super::extract::{SidecarState, header};
use crate::callout::{Retrieval, limits, tool_caller};
use crate::generation::Generation;
use crate::sidecar::Sidecar;
use crate::telemetry::TRACEPARENT;

pub fn routes() -> Router<Arc<Sidecar>> {
    let mut router = Router::new();
    for api in [Api::Chat, Api::Responses, Api::Messages] {
        let path = [LOOP_PATH, api.endpoint()].concat();
        router = router.route(
            &path,
            post(move |sidecar, request| handle(api, sidecar, request)),
        );
    }
    router
}

async fn handle(
    api: Api,
    State(sidecar): SidecarState,
    request: Request,
) -> axum::response::Response {
    let Response { reply, rest } = match serve(sidecar, api, request).await {
        Ok(response) => response,
        Err(refusal) => Reply::refusal(api, &refusal).into(),
    };
    let body = match rest {
        Some(rest) => Body::from_stream(stream::iter([reply.body]).chain(rest).map(Ok::<_, !>)),
        None => Body::from(reply.body),
    };
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_GATEWAY);
    (status, AppendHeaders(reply.headers), body).into_response()
}

async fn serve(sidecar: Arc<Sidecar>, api: Api, request: Request) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    // The ticket is checked first, so that no stranger can make the sidecar read a body.
    let signed_ticket = header(&parts.headers, headers::TICKET).unwrap_or_default();
    let ticket = sidecar
        .tickets()?
        .open(signed_ticket, signalbox_agent::now())?;
    let (generation, route) = find_route(&sidecar, &ticket)?;
    let policy = &generation.bundle.policy;
    let Ok(body) = axum::body::to_bytes(body, policy.limits.max_body_bytes).await else {
        let message = "the body is too large, or was cut off";
        return Err(Refusal::new(Cause::InvalidRequest, message));
    };
    ticket.admit(api, &body)?;

    let grants = Grants::of(policy, ticket.caller.tenant.as_deref())?;
    let loops = Arc::clone(&sidecar.loops);
    let has_memory = generation.project.config.routes[ticket.route].memory;
    let job = Job {
        route,
        memory: has_memory.then(|| generation.memory(&sidecar.state)),
        caller: tool_caller(&ticket.caller, grants, header(&parts.headers, TRACEPARENT)),
        ticket: ticket.clone(),
        host: Box::new(RequestContext {
            sidecar,
            generation,
            ticket,
            query_string: parts.uri.query().map(str::to_owned),
        }),
        headers: parts.headers,
    };
    Ok(loops.serve(job, body).await)
}

/// The ticket's route, in the generation under which the ticket was issued.
fn find_route(
    sidecar: &Sidecar,
    ticket: &Ticket,
) -> Result<(Arc<Generation>, Arc<LoopRoute>), Refusal> {
    let found = sidecar.find_map(|generation| {
        if generation.bundle.id != ticket.bundle {
            return None;
        }
        let route = generation.project.loops.get(&ticket.route)?;
        Some((Arc::clone(generation), Arc::clone(route)))
    });
    found.ok_or_else(|| {
        Refusal::new(
            Cause::Unavailable,
            "this sidecar does not have the request's bundle",
        )
    })
}

/// What the loop needs of the sidecar while it serves one request.
struct RequestContext {
    sidecar: Arc<Sidecar>,
    generation: Arc<Generation>,
    ticket: Ticket,
    /// The client's, from which the filter has taken any credential.
    query_string: Option<String>,
}

impl RequestContext {
    fn tenant(&self) -> Option<&str> {
        self.ticket.caller.tenant.as_deref()
    }

    fn tokens_per_minute(&self) -> Option<u64> {
        let grants = Grants::of(self.policy(), self.tenant()).ok()?;
        grants.0?.limits.as_ref()?.tokens_per_minute
    }
}

#[async_trait::async_trait]
impl Host for RequestContext {
    fn policy(&self) -> &Policy {
        &self.generation.bundle.policy
    }

    fn counter(&self, upstream: &Upstream) -> &Counter {
        self.generation.bundle.counter(Some(upstream))
    }

    fn masker(&self, upstream: &Upstream) -> Option<Masker> {
        Masker::new(&upstream.mask, &self.sidecar.token, self.tenant())
    }

    fn request(&self, upstream: &Upstream, api: Api) -> Result<reqwest::RequestBuilder, String> {
        let project = &self.generation.project;
        self.sidecar
            .models
            .request(project, upstream, api, self.query_string.as_deref())
            .map_err(|error| format!("cannot be called: {error:#}"))
    }

    fn charge(&self, tokens: u64) {
        if self.tokens_per_minute().is_some()
            && let Some(tenant) = self.tenant()
        {
            let state = self.sidecar.state.clone();
            let used = [(tenant.to_owned(), tokens)].into();
            tokio::spawn(async move { limits::charge_tokens(&state, used).await });
        }
    }

    async fn ground(&self) -> Result<Grounding, Refusal> {
        let ticket = &self.ticket;
        let retrieval = Retrieval {
            route: ticket.route,
            query: ticket.query.clone(),
            intent_entropy: ticket.entropy,
            caller: &ticket.caller,
            version: ticket.kb_version.as_deref(),
        };
        retrieval.run(&self.sidecar, &self.generation).await
    }
}
