//! How memory is laid out in the state. Each caller has an index with a field for each
//! conversation, and each conversation has a key with a field for each item.

use signalbox_protocol::callout::Caller;
use signalbox_state::{Error, State};

use super::item::Item;
use crate::digest::digest;

/// An item, and the name of its field.
#[derive(Clone)]
pub struct Entry {
    pub id: String,
    pub item: Item,
}

pub fn index_key(caller: &Caller) -> String {
    format!("memory-index-1:{}", digest(caller))
}

pub fn items_key(caller: &Caller, conversation: &str) -> String {
    format!("memory-1:{}", digest(&(caller, conversation)))
}

/// A conversation's items, oldest first.
pub async fn read(state: &State, items_key: &str) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::new();
    for (id, json) in state.fields(items_key).await? {
        if let Ok(item) = serde_json::from_slice(&json) {
            entries.push(Entry { id, item });
        }
    }
    entries.sort_by_key(|entry| entry.item.created_ms);
    Ok(entries)
}
