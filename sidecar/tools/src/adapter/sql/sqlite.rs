//! SQLite, on a blocking thread that stops itself at the deadline.

use std::path::{Path, PathBuf};
use std::time::Instant;

use rusqlite::limits::Limit;
use rusqlite::types::{Value as SqlValue, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, TransactionBehavior, params_from_iter};
use serde_json::{Map, Value};

use super::{BoundQuery, Output, failed, rejected, rolled_back};
use crate::adapter::Request;
use crate::failure::Failure;
use crate::json::{as_text, size_within};
use crate::status::Status;

/// The deadline is looked at once in this many steps of SQLite's virtual machine.
const STEPS_BETWEEN_CHECKS: i32 = 1000;
/// SQLite's limit on a value's length also binds the text of the schema, so it is never set below
/// this.
const MIN_LENGTH_LIMIT: usize = 1 << 20;

pub(super) async fn run(
    file: PathBuf,
    query: BoundQuery,
    write: bool,
    request: &Request<'_>,
) -> Result<Output, Failure> {
    let deadline = request.deadline.into_std();
    let max_bytes = request.max_bytes();
    let job = tokio::task::spawn_blocking(move || {
        let mut connection = open(&file, write, deadline, max_bytes)
            .map_err(|error| Failure::unreachable(&error))?;
        let behavior = if write {
            TransactionBehavior::Immediate
        } else {
            TransactionBehavior::Deferred
        };
        let transaction = connection.transaction_with_behavior(behavior)?;
        let output = execute(&transaction, &query, max_bytes)?;
        transaction.commit()?;
        Ok(output)
    });
    job.await.map_err(|_| Failure::connection_lost())?
}

fn open(
    file: &Path,
    write: bool,
    deadline: Instant,
    max_bytes: usize,
) -> rusqlite::Result<Connection> {
    let access = if write {
        OpenFlags::SQLITE_OPEN_READ_WRITE
    } else {
        OpenFlags::SQLITE_OPEN_READ_ONLY
    };
    let mut connection =
        Connection::open_with_flags(file, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(deadline.saturating_duration_since(Instant::now()) / 2)?;
    connection.set_limit(
        Limit::SQLITE_LIMIT_LENGTH,
        max_bytes.max(MIN_LENGTH_LIMIT) as i32,
    )?;
    connection.progress_handler(
        STEPS_BETWEEN_CHECKS,
        Some(move || Instant::now() >= deadline),
    )?;
    Ok(connection)
}

fn execute(
    connection: &Connection,
    query: &BoundQuery,
    max_bytes: usize,
) -> Result<Output, Failure> {
    let mut statement = connection.prepare(&query.text)?;
    let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
    let values = params_from_iter(query.values.iter().map(to_sql));
    if columns.is_empty() {
        return Ok(Output::Changed(statement.execute(values)? as u64));
    }
    let mut rows = Vec::new();
    let mut bytes_left = max_bytes;
    for row in statement.query_map(values, |row| to_json(row, &columns))? {
        let row = row?;
        let Some(size) = size_within(&row, bytes_left) else {
            return Err(rolled_back(Failure::too_large(max_bytes)));
        };
        bytes_left -= size;
        rows.push(row);
    }
    Ok(Output::Rows(rows))
}

fn to_sql(value: &Value) -> SqlValue {
    match value {
        Value::Null => SqlValue::Null,
        Value::Bool(flag) => SqlValue::Integer((*flag).into()),
        Value::Number(number) if let Some(integer) = number.as_i64() => SqlValue::Integer(integer),
        Value::Number(number) if number.is_f64() => {
            number.as_f64().map_or(SqlValue::Null, SqlValue::Real)
        }
        _ => SqlValue::Text(as_text(value).into_owned()),
    }
}

fn to_json(row: &Row<'_>, columns: &[String]) -> rusqlite::Result<Value> {
    let mut fields = Map::new();
    for (index, name) in columns.iter().enumerate() {
        let value = match row.get_ref(index)? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(integer) => integer.into(),
            ValueRef::Real(real) => real.into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            ValueRef::Blob(bytes) => format!("[{} bytes]", bytes.len()).into(),
        };
        fields.insert(name.clone(), value);
    }
    Ok(fields.into())
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let cause = match &error {
            // Its usual form quotes the whole statement.
            rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
            other => other.to_string(),
        };
        match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => rolled_back(Self::timed_out()),
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                Self::refused(Status::Unavailable, "The database is locked.").transient()
            }
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch) => rejected(&cause),
            Some(ErrorCode::TooBig) => {
                Self::refused(Status::TooLarge, "A value is over the size limit.")
            }
            _ => failed(&cause),
        }
    }
}
