//! The changes that the host makes to a request before Envoy routes it.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// How a request is changed before Envoy routes it.
#[derive(Debug, Default)]
pub struct Forward {
    /// The new body, never compressed, or `None` when the original goes as it is.
    pub body: Option<String>,
    /// Changes to the headers, apart from `content-length`.
    pub headers: Vec<HeaderEdit>,
}

/// A change to one header.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeaderEdit {
    /// The header's name.
    pub name: Cow<'static, str>,
    /// Its new value, or `None` to remove it.
    pub value: Option<String>,
}

impl HeaderEdit {
    /// Sets the header `name`.
    pub fn set(name: &'static str, value: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            value: Some(header_value(value.into())),
        }
    }

    /// Removes the header `name`.
    pub fn remove(name: &'static str) -> Self {
        Self {
            name: name.into(),
            value: None,
        }
    }
}

/// Shows no value, since one may be a key.
impl fmt::Debug for HeaderEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            Some(_) => write!(f, "set {}", self.name),
            None => write!(f, "remove {}", self.name),
        }
    }
}

/// A control character would split the header, or make Envoy refuse the host call.
pub(super) fn header_value(text: String) -> String {
    if text.bytes().any(|byte| byte.is_ascii_control()) {
        text.replace(|c: char| c.is_ascii_control(), " ")
    } else {
        text
    }
}
