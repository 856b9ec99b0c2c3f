//! The model calls of the LLM judge and rewrite. Grants and masks bind them as they bind the
//! filter.

use anyhow::{Context, Result, ensure};
use reqwest::Response;
use serde_json::{Value, json};
use signalbox_classifier::{Ask, AskError, Prompt};
use signalbox_core::mask::Masker;
use signalbox_core::route::Grants;
use signalbox_protocol::policy::{Api, Policy};

use crate::sidecar::Sidecar;

/// A short completion is a few hundred bytes.
const MAX_REPLY_BYTES: usize = 1 << 20;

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
    async fn complete(&self, name: &str, prompt: Prompt) -> Result<String> {
        ensure!(self.may_call, "models are called only when asked to");
        Grants::of(self.policy, self.tenant)?.upstream(name)?;
        let upstream = self
            .policy
            .upstreams
            .iter()
            .find(|upstream| upstream.name == name)
            .context("no such upstream")?;

        let mut masker = Masker::new(&upstream.mask, &self.sidecar.token, self.tenant);
        let messages = [
            masked_message("system", prompt.system, masker.as_mut()),
            masked_message("user", &prompt.user, masker.as_mut()),
        ];
        let mut body =
            json!({"messages": messages, "max_tokens": prompt.max_tokens, "temperature": 0});
        if let Some(model) = &upstream.model {
            body["model"] = model.as_str().into();
        }

        let models = &self.sidecar.models;
        let request = models.request(&self.sidecar.current().project, upstream, Api::Chat, None)?;
        let response = request.json(&body).send().await?.error_for_status()?;
        let reply = read_json(response).await?;
        let text = reply["choices"][0]["message"]["content"]
            .as_str()
            .context("the reply has no text")?;
        Ok(match masker {
            Some(masker) => masker.restore(text),
            None => text.to_owned(),
        })
    }
}

#[async_trait::async_trait]
impl Ask for Asker<'_> {
    async fn ask(&self, upstream: &str, prompt: Prompt) -> Result<String, AskError> {
        Ok(self.complete(upstream, prompt).await?)
    }
}

fn masked_message(role: &str, text: &str, masker: Option<&mut Masker>) -> Value {
    let masked = masker.and_then(|masker| masker.text(text));
    json!({"role": role, "content": masked.as_deref().unwrap_or(text)})
}

async fn read_json(mut response: Response) -> Result<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() <= MAX_REPLY_BYTES,
            "the reply is larger than {MAX_REPLY_BYTES} bytes"
        );
    }
    serde_json::from_slice(&body).context("the reply is not JSON")
}
