//! Runs one SQL statement with bound parameters, in a transaction that is read-only unless declared
//! otherwise.

mod postgres;
mod sqlite;

use serde_json::{Value, json};

pub(super) use self::postgres::Pools;
use super::{Reply, Request};
use crate::descriptor::sql::Sql;
use crate::failure::{Delivery, Failure};
use crate::status::Status;

/// A statement with numbered parameters, and their values.
struct BoundQuery {
    text: String,
    values: Vec<Value>,
}

impl BoundQuery {
    /// Each use of a name gets a number of its own, so that the database infers each one's type
    /// separately. `prefix` is what the database writes before that number.
    fn new(config: &Sql, prefix: char, request: &Request<'_>) -> Self {
        let mut values = Vec::new();
        let text = config.replace_parameters(|name| {
            values.push(request.argument(name).cloned().unwrap_or_default());
            format!("{prefix}{}", values.len())
        });
        Self { text, values }
    }
}

enum Output {
    Rows(Vec<Value>),
    Changed(u64),
}

pub(super) async fn send(
    config: &Sql,
    request: Request<'_>,
    pools: &Pools,
) -> Result<Reply, Failure> {
    let output = if let Some(file) = &config.sqlite {
        let file = request.tool.folder().join(file);
        let query = BoundQuery::new(config, '?', &request);
        sqlite::run(file, query, config.write, &request).await?
    } else {
        let url = config.postgres.as_ref().and_then(|url| request.render(url));
        let password = config
            .password
            .as_ref()
            .and_then(|password| request.render(password));
        let pool = pools.get(url.unwrap_or_default(), password);
        let query = BoundQuery::new(config, '$', &request);
        pool.run(query, config.write, &request).await?
    };
    let data = match output {
        Output::Rows(rows) if config.one => rows.into_iter().next().ok_or_else(not_found)?,
        Output::Rows(rows) => rows.into(),
        Output::Changed(0) if config.one => return Err(not_found()),
        Output::Changed(count) => json!({"rows_affected": count}),
    };
    Ok(Reply::Done(data))
}

fn not_found() -> Failure {
    Failure::refused(Status::NotFound, "Nothing matches these arguments.")
}

/// A statement that the database rolled back because of its arguments. The cause helps a model
/// correct them.
fn rejected(cause: &str) -> Failure {
    Failure::refused(Status::Rejected, format!("The database refused: {cause}"))
}

/// A statement that the database rolled back for another reason.
fn failed(cause: &str) -> Failure {
    Failure::refused(Status::Failed, format!("The statement failed: {cause}"))
}

/// Marks a failure as known to have changed nothing.
fn rolled_back(failure: Failure) -> Failure {
    failure.with_delivery(Delivery::Refused)
}
