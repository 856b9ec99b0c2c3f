//! SQLite, on a blocking thread that stops itself at the deadline.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, Row, TransactionBehavior,
    limits::Limit,
    params_from_iter,
    types::{Value as Cell, ValueRef},
};
use serde_json::Value;

use super::{Bound, Output, failed, rejected, rolled_back};
use crate::{Status, adapter::Request, failure::Failure, shape::size_within, template::as_text};

/// The deadline is looked at once in this many steps of SQLite's virtual machine.
const STEPS_BETWEEN_CHECKS: i32 = 1000;
/// SQLite's limit on a value's length also binds the text of the schema, so it is never set below
/// this.
const MIN_LENGTH_LIMIT: usize = 1 << 20;

pub(super) async fn run(
    file: PathBuf,
    statement: Bound,
    write: bool,
    request: &Request<'_>,
) -> Result<Output, Failure> {
    let (deadline, max_bytes) = (request.deadline.into_std(), request.max_bytes());
    let job = tokio::task::spawn_blocking(move || {
        let connection = open(&file, write, deadline, max_bytes)
            .map_err(|error| Failure::unreachable(&error))?;
        transact(connection, &statement, write, max_bytes)
    });
    job.await.map_err(|_| Failure::broke_off())?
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

fn transact(
    mut connection: Connection,
    bound: &Bound,
    write: bool,
    max_bytes: usize,
) -> Result<Output, Failure> {
    let behaviour = if write {
        TransactionBehavior::Immediate
    } else {
        TransactionBehavior::Deferred
    };
    let transaction = connection.transaction_with_behavior(behaviour)?;
    let mut statement = transaction.prepare(&bound.text)?;
    let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
    let values = params_from_iter(bound.values.iter().map(to_cell));
    let output = if columns.is_empty() {
        Output::Changed(statement.execute(values)? as u64)
    } else {
        let (mut rows, mut room) = (Vec::new(), max_bytes);
        for row in statement.query_map(values, |row| to_json(row, &columns))? {
            let row = row?;
            room -= size_within(&row, room)
                .ok_or_else(|| rolled_back(Failure::too_large(max_bytes)))?;
            rows.push(row);
        }
        Output::Rows(rows)
    };
    drop(statement);
    transaction.commit()?;
    Ok(output)
}

fn to_cell(value: &Value) -> Cell {
    match (value, value.as_i64()) {
        (_, Some(integer)) => Cell::Integer(integer),
        (Value::Null, _) => Cell::Null,
        (Value::Bool(truth), _) => Cell::Integer((*truth).into()),
        (Value::Number(number), _) if number.is_f64() => {
            number.as_f64().map_or(Cell::Null, Cell::Real)
        }
        _ => Cell::Text(as_text(value).into_owned()),
    }
}

fn to_json(row: &Row<'_>, columns: &[String]) -> rusqlite::Result<Value> {
    let field = |(index, name): (usize, &String)| {
        let value = match row.get_ref(index)? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(integer) => integer.into(),
            ValueRef::Real(real) => real.into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            ValueRef::Blob(bytes) => format!("[{} bytes]", bytes.len()).into(),
        };
        Ok((name.clone(), value))
    };
    columns.iter().enumerate().map(field).collect()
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
