//! Writing documents, and managing versions.

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query as Parameters};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use signalbox_knowledge::{
    Built, DocKey, Error, Head, KnowledgeBase, Library, Report, Source, Upsert,
};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::{base, blocking};
use crate::http::{ApiError, Json, Principal};
use crate::sidecar::Sidecar;

const LARGEST_BODY: usize = 64 << 20;
const MOST_DOCUMENTS: usize = 10_000;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/knowledge/{name}/documents", post(upsert_rows))
        .route(
            "/v1/knowledge/{name}/documents/{*id}",
            put(upsert_file).delete(delete),
        )
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .route("/v1/knowledge/{name}/versions", get(versions))
        .route("/v1/knowledge/{name}/build", post(build))
        .route("/v1/knowledge/{name}/promote", post(promote))
        .route("/v1/knowledge/{name}/rollback", post(roll_back))
        .route("/v1/knowledge/{name}/release", post(release))
        .route("/v1/knowledge/{name}/report", get(report))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Flags {
    wait: bool,
    shared: bool,
    erase: bool,
    version: Option<String>,
}

type MaybeFlags = Result<Parameters<Flags>, QueryRejection>;

fn read(flags: MaybeFlags) -> Result<Flags, ApiError> {
    flags
        .map(|flags| flags.0)
        .map_err(|why| ApiError::invalid(why.body_text()))
}

#[derive(Serialize)]
struct Written {
    documents: Vec<DocKey>,
    /// The version that serves the change, if the caller waited for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

type WriteReply = Result<(StatusCode, Json<Written>), ApiError>;

/// Makes a change durable, and then answers 202, or with `wait` answers 200 once the change serves.
async fn write(
    base: Arc<KnowledgeBase>,
    wait: bool,
    change: impl FnOnce(&KnowledgeBase) -> Result<Vec<DocKey>, Error> + Send + 'static,
) -> WriteReply {
    let job = move || {
        let documents = change(&base)?;
        base.nudge();
        let version = if wait { base.catch_up()? } else { None };
        let status = if version.is_some() {
            StatusCode::OK
        } else {
            StatusCode::ACCEPTED
        };
        Ok((status, Json(Written { documents, version })))
    };
    blocking(job).await
}

fn labels(principal: &Principal, flags: &Flags) -> Source {
    Source {
        tenant: principal.caller.tenant.clone(),
        shared: flags.shared,
        ..Source::default()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rows {
    documents: Vec<Map<String, Value>>,
}

async fn upsert_rows(
    principal: Principal,
    Path(name): Path<String>,
    flags: MaybeFlags,
    Json(rows): Json<Rows>,
) -> WriteReply {
    if rows.documents.len() > MOST_DOCUMENTS {
        return Err(ApiError::invalid(format!(
            "send at most {MOST_DOCUMENTS} documents at a time"
        )));
    }
    let flags = read(flags)?;
    let (rows, labels) = (
        rows.documents.into_iter().map(Upsert::Row).collect(),
        labels(&principal, &flags),
    );
    write(base(&principal, &name)?, flags.wait, move |base| {
        base.library().upsert(rows, &labels)
    })
    .await
}

async fn upsert_file(
    principal: Principal,
    Path((name, id)): Path<(String, String)>,
    flags: MaybeFlags,
    content: Result<Bytes, BytesRejection>,
) -> WriteReply {
    let content =
        content.map_err(|why| ApiError::new(why.status(), "unreadable_body", why.body_text()))?;
    let flags = read(flags)?;
    let labels = labels(&principal, &flags);
    let change = move |base: &KnowledgeBase| {
        base.library().upsert(
            vec![Upsert::File {
                id: &id,
                content: &content,
            }],
            &labels,
        )
    };
    write(base(&principal, &name)?, flags.wait, change).await
}

async fn delete(
    principal: Principal,
    Path((name, id)): Path<(String, String)>,
    flags: MaybeFlags,
) -> WriteReply {
    let (flags, key) = (
        read(flags)?,
        DocKey {
            tenant: principal.caller.tenant.clone(),
            id,
        },
    );
    let change = move |base: &KnowledgeBase| {
        match flags.erase {
            true => base.library().erase(&key).and_then(|()| base.follow())?,
            false => base.library().delete(&key)?,
        }
        Ok(vec![key])
    };
    write(base(&principal, &name)?, flags.wait, change).await
}

/// Runs an operation that concerns every tenant, and swaps in whatever should then serve.
async fn operate<T: Send + 'static>(
    principal: Principal,
    name: &str,
    operation: impl FnOnce(&Library) -> Result<T, Error> + Send + 'static,
) -> Result<Json<T>, ApiError> {
    if principal.caller.tenant.is_some() {
        return Err(Refusal::new(
            Cause::Forbidden,
            "versions and reports concern every tenant",
        )
        .into());
    }
    let base = base(&principal, name)?;
    blocking(move || {
        operation(base.library()).and_then(|outcome| base.follow().map(|()| Json(outcome)))
    })
    .await
}

async fn versions(principal: Principal, Path(name): Path<String>) -> Result<Json<Value>, ApiError> {
    let base = base(&principal, &name)?;
    let mut reply = operate(principal, &name, |library| Ok(json!(library.head()?))).await?;
    (reply.0["serving"], reply.0["build_error"]) =
        (json!(base.current().version()), json!(base.build_error()));
    Ok(reply)
}

async fn build(principal: Principal, Path(name): Path<String>) -> Result<Json<Built>, ApiError> {
    operate(principal, &name, |library| {
        library
            .build()
            .and_then(|built| built.accepted().map(|()| built))
    })
    .await
}

async fn promote(
    principal: Principal,
    Path(name): Path<String>,
    flags: MaybeFlags,
) -> Result<Json<Head>, ApiError> {
    let version = read(flags)?
        .version
        .ok_or_else(|| ApiError::invalid("name the version with `?version=`"))?;
    operate(principal, &name, move |library| library.promote(&version)).await
}

async fn roll_back(
    principal: Principal,
    Path(name): Path<String>,
    flags: MaybeFlags,
) -> Result<Json<Head>, ApiError> {
    let version = read(flags)?.version;
    operate(principal, &name, move |library| {
        library.roll_back(version.as_deref())
    })
    .await
}

async fn release(principal: Principal, Path(name): Path<String>) -> Result<Json<Head>, ApiError> {
    operate(principal, &name, Library::release).await
}

async fn report(principal: Principal, Path(name): Path<String>) -> Result<Json<Report>, ApiError> {
    operate(principal, &name, Library::report).await
}
