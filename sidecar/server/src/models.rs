//! The sidecar's own calls to upstreams. Grants and masks bind them as they bind the filter.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use signalbox_compiler::understand::{Ask, AskError, Prompt};
use signalbox_core::mask::Masker;
use signalbox_core::route::Grants;
use signalbox_files::Secret;
use signalbox_protocol::policy::{Api, Policy, Upstream};

use crate::sidecar::Sidecar;

/// A short completion is a few hundred bytes.
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct Models {
    client: reqwest::Client,
}

impl Models {
    pub fn new() -> Result<Self> {
        // A redirect could carry a prompt to a host that no grant names.
        Ok(Self { client: reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()? })
    }

    /// A POST to `upstream`'s endpoint for `api`, with its key. The caller sets the deadline.
    pub fn request(&self, upstream: &Upstream, api: Api) -> Result<reqwest::RequestBuilder> {
        let address =
            upstream.address.as_ref().with_context(|| format!("the upstream `{}` has no URL", upstream.name))?;
        let request =
            self.client.post([&address.origin, address.base_path.as_deref().unwrap_or("/v1"), api.endpoint()].concat());
        let key = upstream.key_variable.clone().map(|env| Secret { env }.reveal()).transpose()?;
        Ok(match (key, api) {
            (None, _) => request,
            (Some(key), Api::Messages) => request.header("x-api-key", key),
            (Some(key), _) => request.bearer_auth(key),
        })
    }
}

/// Asks short questions on one tenant's behalf.
pub struct Asker<'s> {
    pub sidecar: &'s Sidecar,
    pub policy: &'s Policy,
    pub tenant: Option<&'s str>,
    /// When false, every question fails without being sent.
    pub may_call: bool,
}

impl Asker<'_> {
    async fn complete(&self, name: &str, Prompt { system, user, max_tokens }: Prompt) -> Result<String> {
        ensure!(self.may_call, "models are called only when asked to");
        Grants::of(self.policy, self.tenant)?.upstream(name)?;
        let upstream =
            self.policy.upstreams.iter().find(|upstream| upstream.name == name).context("no such upstream")?;
        let mut masker = Masker::new(&upstream.mask, &self.sidecar.token, self.tenant);
        let messages = [("system", system.as_ref()), ("user", user.as_ref())].map(|(role, text): (&str, &str)| {
            let masked = masker.as_mut().and_then(|masker| masker.text(text));
            json!({"role": role, "content": masked.as_deref().unwrap_or(text)})
        });
        let mut body = json!({"messages": messages, "max_tokens": max_tokens, "temperature": 0});
        if let Some(model) = &upstream.model {
            body["model"] = model.as_str().into();
        }
        let mut response =
            self.sidecar.models.request(upstream, Api::Chat)?.json(&body).send().await?.error_for_status()?;
        let mut reply = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            reply.extend_from_slice(&chunk);
            ensure!(reply.len() <= MAX_REPLY_BYTES, "the reply is larger than {MAX_REPLY_BYTES} bytes");
        }
        let reply: Value = serde_json::from_slice(&reply).context("the reply is not JSON")?;
        let text = reply["choices"][0]["message"]["content"].as_str().context("the reply has no text")?;
        Ok(masker.map_or_else(|| text.to_owned(), |masker| masker.restore(text)))
    }
}

#[async_trait::async_trait]
impl Ask for Asker<'_> {
    async fn ask(&self, upstream: &str, prompt: Prompt) -> Result<String, AskError> {
        Ok(self.complete(upstream, prompt).await?)
    }
}
