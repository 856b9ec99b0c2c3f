//! Reads a request's JSON in place.

use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::Refusal;
use signalbox_wire::conversation::{Conversation, ReadError};
use signalbox_wire::json::{Document, Node};

/// Parses `body`, whose depth the filter has checked, and hands it to `read`.
pub fn inspect<T>(
    body: &[u8],
    api: Api,
    read: impl FnOnce(&Conversation<'_>) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let document = Document::parse(body, usize::MAX).map_err(ReadError::from)?;
    read(&Conversation::read(&document, api)?)
}

/// The member `name` of `object`.
pub fn field<'a>(object: Node<'a>, name: &'static str) -> Option<Node<'a>> {
    let [value] = object.fields([name]).ok()?;
    value
}
