//! The sidecar's own calls to upstreams. Grants and masks bind them as they bind the filter.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder};
use serde_json::{Value, json};
use signalbox_classifier::{Ask, AskError, Prompt};
use signalbox_compiler::{BUILTIN_ORIGIN, Project};
use signalbox_core::mask::Masker;
use signalbox_core::pass;
use signalbox_core::route::Grants;
use signalbox_files::Secret;
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Api, Policy, Upstream};
use url::{Position, Url};

use crate::sidecar::Sidecar;

/// A short completion is a few hundred bytes.
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct Models {
    token: String,
    /// Where this sidecar listens, and so where its built-in responder is.
    pub own_address: OnceLock<SocketAddr>,
    client: Client,
    /// For the built-in responder. Its requests hold the token, and so must not follow
    /// `HTTP_PROXY`.
    direct: Client,
    /// A client for each `ca_file`, and when that file was last changed.
    private_clients: Mutex<HashMap<PathBuf, (SystemTime, Client)>>,
}

fn client() -> ClientBuilder {
    // A redirect could carry a prompt to a host that no grant names.
    let builder = Client::builder().redirect(reqwest::redirect::Policy::none());
    // Under uvicorn's 5 s, so that no connection is reused as the model server closes it.
    builder
        .connect_timeout(Duration::from_secs(5))
        .pool_idle_timeout(Duration::from_secs(4))
}

impl Models {
    pub fn new(token: &str) -> Result<Self> {
        let (own_address, private_clients) = Default::default();
        let direct = client().no_proxy().tls_certs_only([]).build()?;
        Ok(Self {
            token: token.to_owned(),
            own_address,
            client: client().build()?,
            direct,
            private_clients,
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
        let own = self
            .own_address
            .get()
            .filter(|_| address.origin == BUILTIN_ORIGIN);
        let (origin, key) = match own {
            Some(own) => (format!("http://{own}"), Some(self.token.clone())),
            None => (
                address.origin.clone(),
                upstream
                    .key_variable
                    .clone()
                    .map(|env| Secret { env }.reveal())
                    .transpose()?,
            ),
        };
        let mut url = Url::parse(
            &[
                &origin,
                address.base_path.as_deref().unwrap_or("/v1"),
                api.endpoint(),
            ]
            .concat(),
        )?;
        url.set_query(query);
        let pass = pass::issue(
            &self.token,
            url.authority(),
            &url[Position::BeforePath..],
            signalbox_agent::now(),
        );
        let ca_file = project
            .config
            .upstreams
            .get(&upstream.name)
            .and_then(|config| config.ca_file.as_ref());
        let client = match (own, ca_file) {
            (Some(_), _) => self.direct.clone(),
            (None, Some(file)) => self.trusting(project.dir.join(file))?,
            (None, None) => self.client.clone(),
        };
        let request = client.post(url).header(headers::PASS, pass);
        Ok(match (key, api) {
            (None, _) => request,
            (Some(key), Api::Messages) => request.header("x-api-key", key),
            (Some(key), _) => request.bearer_auth(key),
        })
    }

    fn trusting(&self, ca_file: PathBuf) -> Result<Client> {
        let changed = ca_file
            .metadata()
            .and_then(|it| it.modified())
            .context("the sidecar cannot read its `ca_file`")?;
        let mut clients = self.private_clients.lock();
        if let Some((_, client)) = clients.get(&ca_file).filter(|(known, _)| *known == changed) {
            return Ok(client.clone());
        }
        let client = client()
            .tls_certs_only(Certificate::from_pem_bundle(&std::fs::read(&ca_file)?)?)
            .build()?;
        clients.insert(ca_file, (changed, client.clone()));
        Ok(client)
    }
}

/// Asks short questions on one tenant's behalf.
pub struct Asker<'s> {
    /// Whose clients make the calls.
    pub sidecar: &'s Sidecar,
    /// The policy that names the upstreams.
    pub policy: &'s Policy,
    /// The tenant whose grants apply.
    pub tenant: Option<&'s str>,
    /// When false, every question fails without being sent.
    pub may_call: bool,
}

impl Asker<'_> {
    #[tracing::instrument(name = "chat", level = "debug", skip_all, fields(upstream = name))]
    async fn complete(
        &self,
        name: &str,
        Prompt {
            system,
            user,
            max_tokens,
        }: Prompt,
    ) -> Result<String> {
        ensure!(self.may_call, "models are called only when asked to");
        Grants::of(self.policy, self.tenant)?.upstream(name)?;
        let upstream = self
            .policy
            .upstreams
            .iter()
            .find(|upstream| upstream.name == name)
            .context("no such upstream")?;
        let mut masker = Masker::new(&upstream.mask, &self.sidecar.token, self.tenant);
        let messages =
            [("system", system), ("user", user.as_ref())].map(|(role, text): (&str, &str)| {
                let masked = masker.as_mut().and_then(|masker| masker.text(text));
                json!({"role": role, "content": masked.as_deref().unwrap_or(text)})
            });
        let mut body = json!({"messages": messages, "max_tokens": max_tokens, "temperature": 0});
        if let Some(model) = &upstream.model {
            body["model"] = model.as_str().into();
        }
        let request = self.sidecar.models.request(
            &self.sidecar.current().project,
            upstream,
            Api::Chat,
            None,
        )?;
        let mut response = request.json(&body).send().await?.error_for_status()?;
        let mut reply = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            reply.extend_from_slice(&chunk);
            ensure!(
                reply.len() <= MAX_REPLY_BYTES,
                "the reply is larger than {MAX_REPLY_BYTES} bytes"
            );
        }
        let reply: Value = serde_json::from_slice(&reply).context("the reply is not JSON")?;
        let text = reply["choices"][0]["message"]["content"]
            .as_str()
            .context("the reply has no text")?;
        Ok(masker.map_or_else(|| text.to_owned(), |masker| masker.restore(text)))
    }
}

#[async_trait::async_trait]
impl Ask for Asker<'_> {
    async fn ask(&self, upstream: &str, prompt: Prompt) -> Result<String, AskError> {
        Ok(self.complete(upstream, prompt).await?)
    }
}
