//! PostgreSQL, through a small pool for each database and credential.

mod parameter;
mod tls;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::{Client, Config, Statement};

use self::parameter::TextParameter;
use self::tls::Tls;
use super::{BoundQuery, Output, failed, rejected, rolled_back};
use crate::adapter::decode::parse_json;
use crate::adapter::{CONNECT_TIMEOUT, Request};
use crate::failure::Failure;
use crate::status::Status;

const MAX_POOLS: u64 = 1024;
const CONNECTIONS_PER_POOL: usize = 16;
const IDLE_POOL_LIFETIME: Duration = Duration::from_secs(300);
/// The class of SQLSTATE codes for a refused login.
const INVALID_AUTHORIZATION: &str = "28";

pub(in crate::adapter) struct Pools(Cache<Login, Arc<Pool>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Login {
    url: String,
    password: Option<String>,
}

pub(super) struct Pool {
    login: Login,
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

struct Connection {
    client: Client,
    /// Prepared statements, by their text and size cap.
    statements: HashMap<(String, usize), Statement>,
    /// Dropping this closes the socket, so an abandoned transaction is rolled back and never
    /// reused.
    _driver: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Default for Pools {
    fn default() -> Self {
        let cache = Cache::builder()
            .max_capacity(MAX_POOLS)
            .time_to_idle(IDLE_POOL_LIFETIME)
            .build();
        Self(cache)
    }
}

impl Pools {
    pub(super) fn get(&self, url: String, password: Option<String>) -> Arc<Pool> {
        let login = Login { url, password };
        self.0.get_with(login.clone(), || {
            Arc::new(Pool {
                login,
                idle: Mutex::default(),
                permits: Semaphore::new(CONNECTIONS_PER_POOL),
            })
        })
    }
}

impl Pool {
    pub(super) async fn run(
        &self,
        query: BoundQuery,
        write: bool,
        request: &Request<'_>,
    ) -> Result<Output, Failure> {
        let Ok(_permit) = timeout_at(request.deadline, self.permits.acquire()).await else {
            let message = "Every connection to the database is busy.";
            return Err(Failure::not_sent(Status::Overloaded, message));
        };
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => Connection::open(&self.login).await?,
        };
        // Nothing takes effect before COMMIT, so until then the outcome of a write is known.
        let output = connection
            .execute(&query, write, request)
            .await
            .map_err(rolled_back)?;
        connection.client.batch_execute("COMMIT").await?;
        self.idle.lock().push(connection);
        Ok(output)
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| !connection.client.is_closed());
        idle.pop()
    }
}

impl Connection {
    async fn open(login: &Login) -> Result<Self, Failure> {
        let mut config: Config = login.url.parse().map_err(|_| unauthorized())?;
        config
            .application_name("signalbox")
            .connect_timeout(CONNECT_TIMEOUT);
        if let Some(password) = &login.password {
            config.password(password);
        }
        let (client, socket) = config
            .connect(Tls::default())
            .await
            .map_err(connect_failure)?;
        Ok(Self {
            client,
            statements: HashMap::new(),
            _driver: JoinSet::from_iter([socket]),
        })
    }

    /// Begins a transaction and runs the query in it.
    async fn execute(
        &mut self,
        query: &BoundQuery,
        write: bool,
        request: &Request<'_>,
    ) -> Result<Output, Failure> {
        let access = if write { "READ WRITE" } else { "READ ONLY" };
        let time_left = request.deadline.saturating_duration_since(Instant::now());
        // PostgreSQL reads a timeout of zero as no timeout.
        let timeout_ms = time_left.as_millis().max(1);
        let begin = format!("BEGIN {access}; SET LOCAL statement_timeout = {timeout_ms}");
        self.client.batch_execute(&begin).await?;

        let max_bytes = request.max_bytes();
        let statement = self.prepare(&query.text, max_bytes).await?;
        let values = query.values.iter().map(TextParameter);
        if statement.columns().is_empty() {
            let changed = self.client.execute_raw(&statement, values).await?;
            return Ok(Output::Changed(changed));
        }
        let mut stream = pin!(self.client.query_raw(&statement, values).await?);
        let mut rows = Vec::new();
        let mut total_bytes = 0;
        while let Some(row) = stream.try_next().await? {
            let json: &str = row.try_get(0)?;
            total_bytes += json.len();
            if total_bytes > max_bytes {
                return Err(Failure::too_large(max_bytes));
            }
            let row =
                parse_json(json).ok_or_else(|| failed("a row is not JSON that can be read"))?;
            rows.push(row);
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

fn unauthorized() -> Failure {
    Failure::not_sent(Status::Unauthorized, "The database refused the credential.")
}

fn connect_failure(error: tokio_postgres::Error) -> Failure {
    match error.code() {
        Some(state) if state.code().starts_with(INVALID_AUTHORIZATION) => unauthorized(),
        _ => Failure::unreachable(&error),
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(error) = error.as_db_error() else {
            return Self::connection_lost();
        };
        let state = error.code().code();
        match (state, state.get(..2).unwrap_or_default()) {
            // The statement timed out.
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
            (_, "08" | "57") => Self::connection_lost(),
            _ => failed(error.message()),
        }
    }
}
