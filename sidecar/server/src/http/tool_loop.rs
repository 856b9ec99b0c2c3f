//! Where Envoy brings the requests of loop routes. A ticket admits each, so no token is asked for.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse};
use axum::routing::post;
use futures::{StreamExt, stream};
use signalbox_agent::{Host, Job, Response, Ticket};
use signalbox_core::mask::Masker;
use signalbox_core::route::Grants;
use signalbox_core::tokens::Counter;
use signalbox_protocol::callout::{Grounding, LOOP_PATH};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Api, Policy, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::reply::Reply;

use super::{Shared, header};
use crate::callout::{Search, limits, tickets, tool_caller};
use crate::sidecar::{Generation, Sidecar};

pub fn routes() -> Router<Arc<Sidecar>> {
    [Api::Chat, Api::Responses, Api::Messages]
        .into_iter()
        .fold(Router::new(), |router, api| {
            let handler = async move |State(sidecar): Shared, request: Request| {
                respond(
                    serve(sidecar, api, request)
                        .await
                        .unwrap_or_else(|why| Reply::refusal(api, &why).into()),
                )
            };
            router.route(&[LOOP_PATH, api.endpoint()].concat(), post(handler))
        })
}

async fn serve(sidecar: Arc<Sidecar>, api: Api, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    // Before the body, so that no stranger can make the sidecar read one.
    let shown = header(&head.headers, headers::TICKET).unwrap_or_default();
    let ticket = tickets(&sidecar)?.open(shown, signalbox_agent::now())?;
    let found = sidecar.find(|generation| {
        let route = generation
            .project
            .loops
            .get(&ticket.route)
            .filter(|_| generation.bundle.id == ticket.bundle)?;
        Some((Arc::clone(generation), Arc::clone(route)))
    });
    let (generation, route) = found.ok_or_else(|| {
        Refusal::new(
            Cause::Unavailable,
            "this sidecar does not have the request's bundle",
        )
    })?;
    let policy = &generation.bundle.policy;
    let body = axum::body::to_bytes(body, policy.limits.max_body_bytes).await;
    let body = body.map_err(|_| {
        Refusal::new(
            Cause::InvalidRequest,
            "the body is too large, or was cut off",
        )
    })?;
    ticket.admit(api, &body)?;

    let grants = Grants::of(policy, ticket.caller.tenant.as_deref())?;
    let loops = Arc::clone(&sidecar.loops);
    let job = Job {
        route,
        memory: generation.project.config.routes[ticket.route]
            .memory
            .then(|| generation.memory(&sidecar.state)),
        caller: tool_caller(&ticket.caller, grants, header(&head.headers, "traceparent")),
        ticket: ticket.clone(),
        host: Box::new(Surroundings {
            sidecar,
            generation,
            ticket,
            query: head.uri.query().map(str::to_owned),
        }),
        headers: head.headers,
    };
    Ok(loops.serve(job, body).await)
}

fn respond(Response { reply, rest }: Response) -> axum::response::Response {
    let body = match rest {
        Some(rest) => Body::from_stream(stream::iter([reply.body]).chain(rest).map(Ok::<_, !>)),
        None => Body::from(reply.body),
    };
    (
        StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_GATEWAY),
        AppendHeaders(reply.headers),
        body,
    )
        .into_response()
}

struct Surroundings {
    sidecar: Arc<Sidecar>,
    generation: Arc<Generation>,
    ticket: Ticket,
    /// The client's, from which the filter has taken any credential.
    query: Option<String>,
}

#[async_trait::async_trait]
impl Host for Surroundings {
    fn policy(&self) -> &Policy {
        &self.generation.bundle.policy
    }

    fn counter(&self, upstream: &Upstream) -> &Counter {
        self.generation.bundle.counter(Some(upstream))
    }

    fn masker(&self, upstream: &Upstream) -> Option<Masker> {
        Masker::new(
            &upstream.mask,
            &self.sidecar.token,
            self.ticket.caller.tenant.as_deref(),
        )
    }

    fn request(&self, upstream: &Upstream, api: Api) -> Result<reqwest::RequestBuilder, String> {
        let request = self.sidecar.models.request(
            &self.generation.project,
            upstream,
            api,
            self.query.as_deref(),
        );
        request.map_err(|error| format!("cannot be called: {error:#}"))
    }

    fn charge(&self, tokens: u64) {
        let grants = Grants::of(self.policy(), self.ticket.caller.tenant.as_deref()).ok();
        let limit = grants.and_then(|grants| grants.0?.limits.as_ref()?.tokens_per_minute);
        if let Some(tenant) = limit.and(self.ticket.caller.tenant.clone()) {
            let state = self.sidecar.state.clone();
            tokio::spawn(async move { limits::settle(&state, [(tenant, tokens)].into()).await });
        }
    }

    async fn ground(&self) -> Result<Grounding, Refusal> {
        let Ticket {
            route,
            query,
            entropy,
            caller,
            kb_version,
            ..
        } = &self.ticket;
        let search = Search {
            route: *route,
            query: query.clone(),
            entropy: *entropy,
            caller,
            version: kb_version.as_deref(),
        };
        search.run(&self.sidecar, &self.generation).await
    }
}
