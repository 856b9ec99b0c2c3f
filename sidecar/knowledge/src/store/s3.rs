//! An S3-compatible bucket. It must honour `If-Match` and `If-None-Match` on writes.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientConfigKey, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
};
use signalbox_files::Secret;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use super::{REQUESTS_AT_ONCE, Store, Tag};
use crate::{Error, Result, Storage};

/// Large files are read in ranges, so that one timeout suits every request.
const RANGE: u64 = 16 << 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Bucket {
    url: String,
    objects: Arc<dyn ObjectStore>,
}

impl Bucket {
    pub fn open(config: &Storage, name: &str) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!("storage {}: {cause}", config.url))
        };
        let location = config
            .url
            .strip_prefix("s3://")
            .ok_or_else(|| invalid(&"expected s3://bucket/prefix"))?;
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let reveal = |secret: &Option<Secret>| {
            secret
                .as_ref()
                .map(Secret::reveal)
                .transpose()
                .map_err(|e| invalid(&e))
        };
        let plain_http = config
            .endpoint
            .as_ref()
            .filter(|url| url.starts_with("http://"))
            .map(|_| "true".to_owned());
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(20),
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry);
        for (key, value) in [
            (AmazonS3ConfigKey::Endpoint, config.endpoint.clone()),
            (AmazonS3ConfigKey::Region, config.region.clone()),
            (
                AmazonS3ConfigKey::AccessKeyId,
                reveal(&config.access_key_id)?,
            ),
            (
                AmazonS3ConfigKey::SecretAccessKey,
                reveal(&config.secret_access_key)?,
            ),
            (
                AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp),
                plain_http,
            ),
        ] {
            if let Some(value) = value {
                builder = builder.with_config(key, value);
            }
        }
        let objects = PrefixStore::new(
            builder.build().map_err(|error| invalid(&error))?,
            format!("{prefix}/{name}"),
        );
        Ok(Self {
            url: config.url.clone(),
            objects: Arc::new(objects),
        })
    }

    /// Runs on a runtime of its own, so that it may be called from any thread.
    fn run<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<dyn ObjectStore>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name("storage")
                .enable_all()
                .build()
        });
        let unavailable = |cause: &dyn std::fmt::Display| {
            Error::Unavailable(format!("storage {}: {cause}", self.url))
        };
        let (work, (sender, receiver)) = (work(self.objects.clone()), std::sync::mpsc::channel());
        RUNTIME
            .as_ref()
            .map_err(|error| unavailable(error))?
            .spawn(async move { sender.send(work.await).is_ok() });
        receiver
            .recv()
            .map_err(|error| unavailable(&error))?
            .map_err(|error| unavailable(&error))
    }
}

async fn fetch(objects: &dyn ObjectStore, key: String) -> Result<Option<(Vec<u8>, Tag)>, Failure> {
    match objects.get(&key.into()).await {
        Ok(object) => {
            let tag = object
                .meta
                .e_tag
                .clone()
                .ok_or("the server sends no ETag")?;
            Ok(Some((object.bytes().await?.into(), tag)))
        }
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

impl Store for Bucket {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Tag)>> {
        let key = key.to_owned();
        self.run(|objects| async move { fetch(&*objects, key).await })
    }

    fn get_all(&self, keys: &[&str]) -> Result<Vec<Option<Vec<u8>>>> {
        let keys: Vec<String> = keys.iter().map(|&key| key.to_owned()).collect();
        self.run(|objects| async move {
            let fetches = stream::iter(keys)
                .map(|key| fetch(&*objects, key))
                .buffered(REQUESTS_AT_ONCE);
            fetches
                .map_ok(|object| object.map(|(bytes, _)| bytes))
                .try_collect()
                .await
        })
    }

    fn put_all(&self, all: Vec<(String, Vec<u8>)>) -> Result<()> {
        self.run(|objects| async move {
            let put = |(key, bytes): (String, Vec<u8>)| {
                let objects = objects.clone();
                async move { objects.put(&key.into(), bytes.into()).await.map(drop) }
            };
            Ok(stream::iter(all)
                .map(put)
                .buffer_unordered(REQUESTS_AT_ONCE)
                .try_collect()
                .await?)
        })
    }

    fn swap(&self, key: &str, bytes: Vec<u8>, expected: Option<&Tag>) -> Result<bool> {
        let update = |tag: &Tag| {
            PutMode::Update(UpdateVersion {
                e_tag: Some(tag.clone()),
                version: None,
            })
        };
        let (key, mode) = (key.into(), expected.map_or(PutMode::Create, update));
        self.run(|objects| async move {
            match objects.put_opts(&key, bytes.into(), mode.into()).await {
                Ok(_) => Ok(true),
                Err(
                    object_store::Error::Precondition { .. }
                    | object_store::Error::AlreadyExists { .. },
                ) => Ok(false),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Tag)>> {
        let folder = folder.into();
        self.run(|objects| async move {
            let tagged = |object: object_store::ObjectMeta| {
                (
                    object.location.to_string(),
                    format!("{:?} {}", object.e_tag, object.last_modified),
                )
            };
            let mut listed: Vec<_> = objects
                .list(Some(&folder))
                .map_ok(tagged)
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
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn upload(&self, key: &str, from: &Path) -> Result<()> {
        let (key, from) = (key.into(), from.to_owned());
        self.run(|objects| async move {
            let mut writer = BufWriter::new(objects, key);
            tokio::io::copy(&mut tokio::fs::File::open(from).await?, &mut writer).await?;
            Ok(writer.shutdown().await?)
        })
    }

    fn download(&self, key: &str, to: &Path) -> Result<bool> {
        let (key, to) = (key.into(), to.to_owned());
        self.run(|objects| async move {
            let size = match objects.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(false),
                object => object?.size,
            };
            let mut file = tokio::fs::File::create(to).await?;
            for start in (0..size).step_by(RANGE as usize) {
                file.write_all(
                    &objects
                        .get_range(&key, start..size.min(start + RANGE))
                        .await?,
                )
                .await?;
            }
            file.flush().await?;
            Ok(true)
        })
    }
}
