//! The Redis back end. Each operation is one script, so it is atomic, takes one round trip and uses
//! Redis's clock.

use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, IntoConnectionInfo, RedisError, RedisResult,
    Script, ScriptInvocation,
};
use tokio::time::{Instant, timeout};

use crate::config::StateConfig;
use crate::error::Error;
use crate::store::{
    Admission, Condition, Entry, Limit, NewValue, OverLimit, SLOTS_PER_WINDOW, Store,
    clamp_lifetime,
};

/// After a failure Redis is left alone for this long, so that an outage does not cost every request
/// a timeout.
pub(crate) const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Part of every key, so that replicas which store things differently never read each other's.
const FORMAT_VERSION: u32 = 1;

static GET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis_store/get.lua")));
static WRITE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("redis_store/write.lua")));
static COUNT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("redis_store/count.lua")));
static MAP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis_store/map.lua")));

pub(crate) struct RedisStore {
    client: Client,
    connection: tokio::sync::Mutex<Option<MultiplexedConnection>>,
    last_failure: Mutex<Option<Failure>>,
    prefix: String,
    timeout: Duration,
}

struct Failure {
    at: Instant,
    cause: String,
}

impl RedisStore {
    pub(crate) fn new(url: &str, config: &StateConfig) -> Result<Self, Error> {
        let mut info = url.into_connection_info().map_err(invalid_url)?;
        if let Some(password) = &config.password {
            let password = password
                .reveal()
                .map_err(|error| Error::Config(error.to_string()))?;
            let settings = info.redis_settings().clone().set_password(password);
            info = info.set_redis_settings(settings);
        }
        Ok(Self {
            client: Client::open(info).map_err(invalid_url)?,
            connection: tokio::sync::Mutex::new(None),
            last_failure: Mutex::new(None),
            prefix: format!("{}:{FORMAT_VERSION}", config.prefix),
            timeout: Duration::from_millis(config.timeout_ms),
        })
    }

    fn key(&self, kind: &str, key: &str) -> String {
        format!("{}:{kind}:{key}", self.prefix)
    }

    fn map_script(&self, key: &str, operation: &str) -> ScriptInvocation<'static> {
        let mut script = MAP.key(self.key("map", key));
        script.key(self.key("map-expiry", key)).arg(operation);
        script
    }

    /// Runs a script once. It is never sent again, since it may have been applied.
    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, Error> {
        if let Some(failure) = &*self.last_failure.lock()
            && failure.at.elapsed() < PAUSE_AFTER_FAILURE
        {
            return Err(Error::Unavailable(failure.cause.clone()));
        }
        let attempt = async {
            let mut connection = self.connect().await?;
            script.invoke_async(&mut connection).await
        };
        let cause = match timeout(self.timeout, attempt).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {} ms", self.timeout.as_millis()),
        };
        tracing::warn!(cause, "Redis is unavailable");
        *self.last_failure.lock() = Some(Failure {
            at: Instant::now(),
            cause: cause.clone(),
        });
        // A held lock means that another task is already connecting anew.
        if let Ok(mut connection) = self.connection.try_lock() {
            *connection = None;
        }
        Err(Error::Unavailable(cause))
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        // `run` holds the one deadline.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let connection = self
            .client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        *slot = Some(connection.clone());
        Ok(connection)
    }
}

fn invalid_url(error: RedisError) -> Error {
    Error::Config(format!(
        "`redis` is not a URL like redis://host:6379 ({error})"
    ))
}

fn millis(lifetime: Duration) -> u64 {
    clamp_lifetime(lifetime).as_millis() as u64
}

#[async_trait]
impl Store for RedisStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Error> {
        let found: Option<(Vec<u8>, u64)> = self.run(&GET.key(self.key("value", key))).await?;
        Ok(found.map(|(value, ttl)| Entry {
            value: value.into(),
            ttl: Duration::from_millis(ttl),
        }))
    }

    async fn write(
        &self,
        key: &str,
        condition: Condition<'_>,
        new: Option<NewValue<'_>>,
    ) -> Result<bool, Error> {
        let mut script = WRITE.key(self.key("value", key));
        match condition {
            Condition::Always => script.arg("always").arg(""),
            Condition::Equals(None) => script.arg("absent").arg(""),
            Condition::Equals(Some(expected)) => script.arg("equal").arg(expected),
        };
        if let Some(new) = new {
            script.arg(new.bytes).arg(millis(new.ttl));
        }
        self.run(&script).await
    }

    async fn count(
        &self,
        limits: &[Limit<'_>],
        cost: u64,
        over_limit: OverLimit,
    ) -> Result<Admission, Error> {
        let enforce = over_limit == OverLimit::Refuse;
        let mut script = COUNT.arg(cost);
        script.arg(u8::from(enforce)).arg(SLOTS_PER_WINDOW);
        for limit in limits {
            script
                .key(self.key("window", limit.key))
                .arg(limit.limit)
                .arg(millis(limit.window));
        }
        Ok(match self.run(&script).await? {
            0 => Admission::Admitted,
            wait => Admission::Refused {
                retry_after: Duration::from_millis(wait),
            },
        })
    }

    async fn set_field(
        &self,
        key: &str,
        field: &str,
        new: NewValue<'_>,
        max_fields: usize,
    ) -> Result<bool, Error> {
        let mut script = self.map_script(key, "set");
        script
            .arg(field)
            .arg(new.bytes)
            .arg(millis(new.ttl))
            .arg(max_fields);
        self.run(&script).await
    }

    async fn delete_field(&self, key: &str, field: &str) -> Result<(), Error> {
        self.run(self.map_script(key, "delete").arg(field)).await
    }

    async fn fields(&self, key: &str) -> Result<Vec<(String, Bytes)>, Error> {
        let mut fields: Vec<(String, Vec<u8>)> = self.run(&self.map_script(key, "list")).await?;
        fields.sort_unstable();
        Ok(fields
            .into_iter()
            .map(|(name, value)| (name, value.into()))
            .collect())
    }
}
