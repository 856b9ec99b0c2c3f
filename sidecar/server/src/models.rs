//! The HTTP clients with which the sidecar itself calls upstreams.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, redirect};
use signalbox_compiler::{BUILTIN_ORIGIN, Project};
use signalbox_core::pass;
use signalbox_files::Secret;
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Api, Upstream};
use url::{Position, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Under uvicorn's 5 s, so that no connection is reused as the model server closes it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const DEFAULT_BASE_PATH: &str = "/v1";

/// Builds requests to upstreams.
pub struct Models {
    token: String,
    /// Where this sidecar listens, and so where its built-in responder is.
    pub own_address: OnceLock<SocketAddr>,
    default_client: Client,
    /// For the built-in responder. Its requests hold the token, and so must not follow
    /// `HTTP_PROXY`.
    builtin_client: Client,
    /// By `ca_file`.
    private_ca_clients: Mutex<HashMap<PathBuf, PrivateCaClient>>,
}

struct PrivateCaClient {
    /// When the `ca_file` was last changed, as of the client's creation.
    modified: SystemTime,
    client: Client,
}

impl Models {
    pub fn new(token: &str) -> Result<Self> {
        let builtin_client = client_builder().no_proxy().tls_certs_only([]).build()?;
        Ok(Self {
            token: token.to_owned(),
            own_address: OnceLock::new(),
            default_client: client_builder().build()?,
            builtin_client,
            private_ca_clients: Mutex::default(),
        })
    }

    /// A POST to `upstream`'s endpoint for `api`, with its key and a pass for any filter on the
    /// way. The caller sets the deadline.
    pub fn request(
        &self,
        project: &Project,
        upstream: &Upstream,
        api: Api,
        query: Option<&str>,
    ) -> Result<RequestBuilder> {
        let address = upstream
            .address
            .as_ref()
            .with_context(|| format!("the upstream `{}` has no URL", upstream.name))?;
        let builtin_address = self
            .own_address
            .get()
            .filter(|_| address.origin == BUILTIN_ORIGIN);
        let (origin, key) = match builtin_address {
            Some(own_address) => (format!("http://{own_address}"), Some(self.token.clone())),
            None => (address.origin.clone(), api_key(upstream)?),
        };
        let base_path = address.base_path.as_deref().unwrap_or(DEFAULT_BASE_PATH);
        let mut url = Url::parse(&[&origin, base_path, api.endpoint()].concat())?;
        url.set_query(query);
        let path_and_query = &url[Position::BeforePath..];
        let pass = pass::issue(
            &self.token,
            url.authority(),
            path_and_query,
            signalbox_agent::now(),
        );

        let client = match builtin_address {
            Some(_) => self.builtin_client.clone(),
            None => self.client_for(project, upstream)?,
        };
        let request = client.post(url).header(headers::PASS, pass);
        Ok(match key {
            Some(key) if api == Api::Messages => request.header("x-api-key", key),
            Some(key) => request.bearer_auth(key),
            None => request,
        })
    }

    fn client_for(&self, project: &Project, upstream: &Upstream) -> Result<Client> {
        let config = project.config.upstreams.get(&upstream.name);
        match config.and_then(|config| config.ca_file.as_ref()) {
            Some(ca_file) => self.client_trusting(project.dir.join(ca_file)),
            None => Ok(self.default_client.clone()),
        }
    }

    /// A client that trusts only the certificates in `ca_file`. It is made anew when that changes.
    fn client_trusting(&self, ca_file: PathBuf) -> Result<Client> {
        let modified = ca_file
            .metadata()
            .and_then(|metadata| metadata.modified())
            .context("the sidecar cannot read its `ca_file`")?;
        let mut clients = self.private_ca_clients.lock();
        if let Some(cached) = clients.get(&ca_file)
            && cached.modified == modified
        {
            return Ok(cached.client.clone());
        }
        let certificates = Certificate::from_pem_bundle(&std::fs::read(&ca_file)?)?;
        let client = client_builder().tls_certs_only(certificates).build()?;
        clients.insert(
            ca_file,
            PrivateCaClient {
                modified,
                client: client.clone(),
            },
        );
        Ok(client)
    }
}

fn client_builder() -> ClientBuilder {
    Client::builder()
        // A redirect could carry a prompt to a host that no grant names.
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
}

fn api_key(upstream: &Upstream) -> Result<Option<String>> {
    let Some(env) = upstream.key_variable.clone() else {
        return Ok(None);
    };
    Ok(Some(Secret { env }.reveal()?))
}
