//! A request's headers, and what can be told from them alone.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Api, IdentitySource, Policy, Scope};

use crate::wildcard::matches_any;

/// The longest tenant or user name.
const MAX_NAME_BYTES: usize = 256;

/// A request's headers, pseudo-headers included. Names are in lower case, and values need not be
/// UTF-8.
#[derive(Debug, Clone, Default)]
pub struct Head(pub Vec<(String, Vec<u8>)>);

impl Head {
    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        let entries = self.0.iter();
        entries
            .flat_map(|(name, value)| [name.len(), value.len(), size_of::<(String, Vec<u8>)>()])
            .fold(0, usize::saturating_add)
    }

    /// Every value of the header `name`.
    pub fn all<'h>(&'h self, name: &str) -> impl Iterator<Item = &'h [u8]> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.as_slice())
    }

    /// Whether the header `name` is present.
    pub fn contains(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// The first value of the header `name`, as text.
    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.all(name).next().map(String::from_utf8_lossy)
    }

    /// The first value of the header `name`, unless it is longer than `max_bytes`.
    pub(crate) fn short_text(&self, name: &str, max_bytes: usize) -> Option<String> {
        let value = self.text(name)?;
        (value.len() <= max_bytes).then(|| value.into_owned())
    }

    /// Forgets the headers that only Signalbox may set, and returns their names.
    pub fn take_reserved(&mut self) -> Vec<String> {
        self.0
            .extract_if(.., |(name, _)| name.starts_with(headers::PREFIX))
            .map(|(name, _)| name)
            .collect()
    }

    /// The host that the client addressed, in lower case and without a port.
    pub fn host(&self) -> String {
        let authority = self.text(":authority").unwrap_or_default();
        let host = match authority.rsplit_once(':') {
            // With a bracket after it, the colon is part of an IPv6 address.
            Some((host, port)) if !port.contains(']') => host,
            _ => &authority,
        };
        host.trim_end_matches('.').to_ascii_lowercase()
    }

    /// The path as the most lenient server would read it, so that no spelling of it slips past the
    /// filter.
    pub fn path(&self) -> String {
        let target = self.text(":path").unwrap_or_default();
        let encoded = target.split(['?', '#']).next().unwrap_or_default();
        let decoded = percent_decode_str(encoded).decode_utf8_lossy();
        let mut path = String::with_capacity(decoded.len());
        for segment in decoded.split(['/', '\\']) {
            match segment.split(';').next().unwrap_or_default().trim_end() {
                "" | "." => {}
                ".." => path.truncate(path.rfind('/').unwrap_or(0)),
                segment => path.extend(["/", segment]),
            }
        }
        path.make_ascii_lowercase();
        path
    }

    /// The chat API that the request is for, or `None` for all other traffic.
    pub fn api(&self, scope: &Scope) -> Option<Api> {
        let mut methods = self.all(":method");
        if !methods.any(|method| method.eq_ignore_ascii_case(b"POST")) {
            return None;
        }
        let path = self.path();
        let apis = [
            (Api::Chat, &scope.chat),
            (Api::Responses, &scope.responses),
            (Api::Messages, &scope.messages),
        ];
        let (api, _) = apis
            .into_iter()
            .find(|(_, endings)| endings.iter().any(|ending| path.ends_with(ending)))?;
        (scope.hosts.is_empty() || matches_any(&scope.hosts, &self.host())).then_some(api)
    }

    /// Who is asking. `property` reads what Envoy has verified.
    pub fn caller(
        &self,
        policy: &Policy,
        property: impl Fn(&[String]) -> Option<Vec<u8>>,
    ) -> Caller {
        Caller {
            tenant: self.identity(policy.tenant_source.as_ref(), &property),
            user: self.identity(policy.user_source.as_ref(), &property),
        }
    }

    fn identity(
        &self,
        source: Option<&IdentitySource>,
        property: impl Fn(&[String]) -> Option<Vec<u8>>,
    ) -> Option<String> {
        let value = match source? {
            IdentitySource::Property(path) => property(path)?,
            // A second value means that the client added one to the trusted proxy's.
            IdentitySource::Header(name) if self.all(name).nth(1).is_some() => return None,
            IdentitySource::Header(name) => self.all(name).next()?.to_vec(),
        };
        let name = String::from_utf8(value).ok()?;
        let is_valid =
            (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        is_valid.then_some(name)
    }
}
