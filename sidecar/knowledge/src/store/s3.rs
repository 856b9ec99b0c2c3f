//! An S3-compatible bucket. It must honour `If-Match` and `If-None-Match` on writes.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::Error::{AlreadyExists, NotFound, Precondition};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use super::{MAX_CONCURRENT_REQUESTS, Object, ObjectInfo, Store, Tag};
use crate::config::Storage;
use crate::error::{Error, Result};

/// Large files are read in ranges, so that one timeout suits every request.
const RANGE_BYTES: u64 = 16 << 20;
const MAX_RETRIES: usize = 3;
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Requests run on a runtime of their own, so that a bucket may be called from any thread.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("storage")
        .enable_all()
        .build()
});

pub struct Bucket {
    url: String,
    objects: Arc<dyn ObjectStore>,
}

impl Bucket {
    /// Opens the part of the bucket that belongs to the knowledge base `name`.
    pub fn open(config: &Storage, name: &str) -> Result<Self> {
        let objects = connect(config, name)
            .map_err(|cause| Error::Invalid(format!("storage {}: {cause}", config.url)))?;
        Ok(Self {
            url: config.url.clone(),
            objects: Arc::new(objects),
        })
    }

    /// Blocks until the future that `start` makes has finished.
    fn run<T, F>(&self, start: impl FnOnce(Arc<dyn ObjectStore>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        let runtime = RUNTIME.as_ref().map_err(|error| self.unavailable(error))?;
        let request = start(self.objects.clone());
        let (sender, receiver) = mpsc::channel();
        runtime.spawn(async move {
            // The receiver waits until this is sent.
            let _ = sender.send(request.await);
        });
        let result = receiver.recv().map_err(|error| self.unavailable(error))?;
        result.map_err(|error| self.unavailable(error))
    }

    fn unavailable(&self, cause: impl Display) -> Error {
        Error::Unavailable(format!("storage {}: {cause}", self.url))
    }
}

fn connect(config: &Storage, name: &str) -> Result<PrefixStore<AmazonS3>, BoxError> {
    let location = config
        .url
        .strip_prefix("s3://")
        .ok_or("expected s3://bucket/prefix")?;
    let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
    let retry = RetryConfig {
        max_retries: MAX_RETRIES,
        retry_timeout: RETRY_TIMEOUT,
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retry);
    if let Some(endpoint) = &config.endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::Endpoint, endpoint);
        if endpoint.starts_with("http://") {
            let allow_http = AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp);
            builder = builder.with_config(allow_http, "true");
        }
    }
    if let Some(region) = &config.region {
        builder = builder.with_config(AmazonS3ConfigKey::Region, region);
    }
    if let Some(id) = &config.access_key_id {
        builder = builder.with_config(AmazonS3ConfigKey::AccessKeyId, id.reveal()?);
    }
    if let Some(secret) = &config.secret_access_key {
        builder = builder.with_config(AmazonS3ConfigKey::SecretAccessKey, secret.reveal()?);
    }
    Ok(PrefixStore::new(
        builder.build()?,
        format!("{prefix}/{name}"),
    ))
}

async fn get(objects: &dyn ObjectStore, key: String) -> Result<Option<Object>, BoxError> {
    let response = match objects.get(&key.into()).await {
        Ok(response) => response,
        Err(NotFound { .. }) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let tag = response
        .meta
        .e_tag
        .clone()
        .ok_or("the server sends no ETag")?;
    let bytes = response.bytes().await?.into();
    Ok(Some(Object { bytes, tag }))
}

async fn put(objects: &dyn ObjectStore, key: String, bytes: Vec<u8>) -> Result<(), BoxError> {
    objects.put(&key.into(), bytes.into()).await?;
    Ok(())
}

fn object_info(meta: ObjectMeta) -> ObjectInfo {
    ObjectInfo {
        key: meta.location.to_string(),
        tag: format!("{:?} {}", meta.e_tag, meta.last_modified),
    }
}

impl Store for Bucket {
    fn get(&self, key: &str) -> Result<Option<Object>> {
        let key = key.to_owned();
        self.run(|objects| async move { get(&*objects, key).await })
    }

    fn get_all(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = keys.to_vec();
        self.run(|objects| async move {
            stream::iter(keys)
                .map(|key| get(&*objects, key))
                .buffered(MAX_CONCURRENT_REQUESTS)
                .map_ok(|found| found.map(|object| object.bytes))
                .try_collect()
                .await
        })
    }

    fn put_all(&self, contents: Vec<(String, Vec<u8>)>) -> Result<()> {
        self.run(|objects| async move {
            stream::iter(contents)
                .map(|(key, bytes)| put(&*objects, key, bytes))
                .buffer_unordered(MAX_CONCURRENT_REQUESTS)
                .try_collect()
                .await
        })
    }

    fn compare_and_swap(&self, key: &str, bytes: Vec<u8>, expected: Option<&Tag>) -> Result<bool> {
        let key = key.into();
        let mode = match expected {
            Some(tag) => PutMode::Update(UpdateVersion {
                e_tag: Some(tag.clone()),
                version: None,
            }),
            None => PutMode::Create,
        };
        self.run(|objects| async move {
            match objects.put_opts(&key, bytes.into(), mode.into()).await {
                Ok(_) => Ok(true),
                Err(Precondition { .. } | AlreadyExists { .. }) => Ok(false),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let folder = folder.into();
        self.run(|objects| async move {
            let mut listed: Vec<_> = objects
                .list(Some(&folder))
                .map_ok(object_info)
                .try_collect()
                .await?;
            listed.sort();
            Ok(listed)
        })
    }

    fn delete(&self, key: &str) -> Result<()> {
        let key = key.into();
        self.run(|objects| async move {
            match objects.delete(&key).await {
                Ok(()) | Err(NotFound { .. }) => Ok(()),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn upload(&self, key: &str, from: &Path) -> Result<()> {
        let key = key.into();
        let from = from.to_owned();
        self.run(|objects| async move {
            let mut file = tokio::fs::File::open(from).await?;
            let mut writer = BufWriter::new(objects, key);
            tokio::io::copy(&mut file, &mut writer).await?;
            Ok(writer.shutdown().await?)
        })
    }

    fn download(&self, key: &str, to: &Path) -> Result<()> {
        let key = key.into();
        let to = to.to_owned();
        self.run(|objects| async move {
            let size = match objects.head(&key).await {
                Ok(meta) => meta.size,
                Err(NotFound { .. }) => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            let mut file = tokio::fs::File::create(to).await?;
            for start in (0..size).step_by(RANGE_BYTES as usize) {
                let end = size.min(start + RANGE_BYTES);
                let bytes = objects.get_range(&key, start..end).await?;
                file.write_all(&bytes).await?;
            }
            Ok(file.flush().await?)
        })
    }
}
