//! PostgreSQL, through a small pool for each database and credential.

use std::{collections::HashMap, error::Error, pin::pin, sync::Arc, time::Duration};

use bytes::BytesMut;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Semaphore, task::JoinSet, time::Instant};
use tokio_postgres::{
    Client, Config, Statement,
    types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked},
};

use super::{Bound, Output, failed, rejected, rolled_back, tls::Tls};
use crate::{
    Status,
    adapter::{CONNECT_TIMEOUT, Request, reply::parse_json},
    failure::Failure,
    template::as_text,
};

const MAX_POOLS: u64 = 1024;
const CONNECTIONS_PER_POOL: usize = 16;
const IDLE_POOL_LIFETIME: Duration = Duration::from_secs(300);

pub(in crate::adapter) struct Pools(moka::sync::Cache<(String, Option<String>), Arc<Pool>>);

pub(super) struct Pool {
    url: String,
    password: Option<String>,
    idle: Mutex<Vec<Connection>>,
    slots: Semaphore,
}

struct Connection {
    client: Client,
    statements: HashMap<(String, usize), Statement>,
    /// Dropping this closes the socket, so an abandoned transaction is rolled back and never
    /// reused.
    _driver: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Default for Pools {
    fn default() -> Self {
        Self(
            moka::sync::Cache::builder()
                .max_capacity(MAX_POOLS)
                .time_to_idle(IDLE_POOL_LIFETIME)
                .build(),
        )
    }
}

impl Pools {
    pub(super) fn get(&self, url: String, password: Option<String>) -> Arc<Pool> {
        let slots = Semaphore::new(CONNECTIONS_PER_POOL);
        self.0.get_with((url.clone(), password.clone()), || {
            Arc::new(Pool {
                url,
                password,
                idle: Mutex::default(),
                slots,
            })
        })
    }
}

pub(super) fn check_url(url: &str) -> Result<(), &'static str> {
    match url.parse::<Config>() {
        Ok(config) if config.get_password().is_none() => Ok(()),
        Ok(_) => Err("a descriptor holds no password; write `password: \"{$credential}\"`"),
        Err(_) => Err("this is not a URL like postgres://user@host/database"),
    }
}

impl Pool {
    pub(super) async fn run(
        &self,
        bound: Bound,
        write: bool,
        request: &Request<'_>,
    ) -> Result<Output, Failure> {
        let busy = || {
            Failure::not_sent(
                Status::Overloaded,
                "Every connection to the database is busy.",
            )
        };
        let _slot = tokio::time::timeout_at(request.deadline, self.slots.acquire())
            .await
            .map_err(|_| busy())?;
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|connection| !connection.client.is_closed());
            idle.pop()
        };
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        // Nothing takes effect before COMMIT, so until then the outcome of a write is known.
        let output = connection
            .execute(&bound, write, request)
            .await
            .map_err(rolled_back)?;
        connection.client.batch_execute("COMMIT").await?;
        self.idle.lock().push(connection);
        Ok(output)
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let unauthorized =
            || Failure::not_sent(Status::Unauthorized, "The database refused the credential.");
        let mut config: Config = self.url.parse().map_err(|_| unauthorized())?;
        config
            .application_name("signalbox")
            .connect_timeout(CONNECT_TIMEOUT);
        if let Some(password) = &self.password {
            config.password(password);
        }
        match config.connect(Tls::default()).await {
            Ok((client, socket)) => Ok(Connection {
                client,
                statements: HashMap::new(),
                _driver: [socket].into_iter().collect(),
            }),
            Err(error)
                if error
                    .code()
                    .is_some_and(|state| state.code().starts_with("28")) =>
            {
                Err(unauthorized())
            }
            Err(error) => Err(Failure::unreachable(&error)),
        }
    }
}

impl Connection {
    async fn execute(
        &mut self,
        bound: &Bound,
        write: bool,
        request: &Request<'_>,
    ) -> Result<Output, Failure> {
        let max_bytes = request.max_bytes();
        let access = if write { "WRITE" } else { "ONLY" };
        let timeout_ms = request
            .deadline
            .saturating_duration_since(Instant::now())
            .as_millis()
            .max(1);
        self.client
            .batch_execute(&format!(
                "BEGIN READ {access}; SET LOCAL statement_timeout = {timeout_ms}"
            ))
            .await?;
        let statement = self.prepare(&bound.text, max_bytes).await?;
        let values = bound.values.iter().map(Literal);
        if statement.columns().is_empty() {
            return Ok(Output::Changed(
                self.client.execute_raw(&statement, values).await?,
            ));
        }
        let mut stream = pin!(self.client.query_raw(&statement, values).await?);
        let (mut rows, mut room) = (Vec::new(), max_bytes);
        while let Some(row) = stream.try_next().await? {
            let json: &str = row.try_get(0)?;
            room = room
                .checked_sub(json.len())
                .ok_or_else(|| Failure::too_large(max_bytes))?;
            rows.push(
                parse_json(json).ok_or_else(|| failed("a row is not JSON that can be read"))?,
            );
        }
        Ok(Output::Rows(rows))
    }

    /// Has the server turn rows into JSON, which covers every column type, and cut a row that is
    /// over the cap.
    async fn prepare(&mut self, text: &str, max_bytes: usize) -> Result<Statement, Failure> {
        let key = (text.to_owned(), max_bytes);
        if let Some(statement) = self.statements.get(&key) {
            return Ok(statement.clone());
        }
        let mut statement = self.client.prepare(text).await?;
        if !statement.columns().is_empty() {
            let cap = max_bytes + 1;
            let as_json = format!(
                "WITH _row AS (\n{text}\n) SELECT left(row_to_json(_row)::text, {cap}) FROM _row"
            );
            statement = self.client.prepare(&as_json).await?;
        }
        Ok(self.statements.entry(key).or_insert(statement).clone())
    }
}

/// A bound parameter in PostgreSQL's text format, which the server reads as whatever type the
/// statement needs.
#[derive(Debug)]
struct Literal<'a>(&'a Value);

impl ToSql for Literal<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let element = |item: &Value| match item {
            Value::Null => "NULL".to_owned(),
            _ => format!(
                "\"{}\"",
                as_text(item).replace('\\', "\\\\").replace('"', "\\\"")
            ),
        };
        let text = match (self.0, kind.kind()) {
            (Value::Null, _) => return Ok(IsNull::Yes),
            (value, _) if [Type::JSON, Type::JSONB].contains(kind) => value.to_string().into(),
            (Value::Array(items), Kind::Array(_)) => format!(
                "{{{}}}",
                items.iter().map(element).collect::<Vec<_>>().join(",")
            )
            .into(),
            (value, _) => as_text(value),
        };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(error) = error.as_db_error() else {
            return Self::broke_off();
        };
        let state = error.code().code();
        match (state, state.get(..2).unwrap_or_default()) {
            ("57014", _) => rolled_back(Self::timed_out()),
            ("42501", _) => Self::refused(
                Status::Unauthorized,
                "The database refused this credential access.",
            ),
            // Bad data, a broken constraint, or an exception that a function raised.
            (_, "22" | "23" | "P0") => rejected(error.message()),
            // A deadlock, a serialization failure, or a lack of resources.
            (_, "40" | "53") => failed(error.message()).transient(),
            // The connection or the server is going down.
            (_, "08" | "57") => Self::broke_off(),
            _ => failed(error.message()),
        }
    }
}
