//! What a user said in earlier requests of a conversation: recent turns and entities at hand, older
//! turns by search.

mod config;
mod conversation;
mod embedding;
mod item;
mod search;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use signalbox_inference::Embedder;
use signalbox_protocol::callout::Caller;
use signalbox_state::{Error, State};

pub use self::config::MemoryConfig;
pub use self::conversation::{CONVERSATION_HEADER, Conversation};
use crate::clock::now_ms;

/// Every user's memory.
pub struct Memory {
    /// Where it is kept.
    pub state: State,
    /// How much is kept and recalled.
    pub config: MemoryConfig,
    /// Absent while no route remembers. What was kept can still be listed and erased.
    pub embedder: Option<Arc<Embedder>>,
}

impl Memory {
    /// All that is kept of `caller`, by conversation.
    pub async fn list(&self, caller: &Caller) -> Result<BTreeMap<String, Vec<Value>>, Error> {
        let mut conversations = BTreeMap::new();
        for (name, _) in self.state.fields(&store::index_key(caller)).await? {
            let entries = store::read(&self.state, &store::items_key(caller, &name)).await?;
            let items = entries
                .iter()
                .map(|entry| entry.item.describe(now_ms(), self.config.daily_decay));
            conversations.insert(name, items.collect());
        }
        Ok(conversations)
    }

    /// Forgets `caller`, and says how many items that was.
    pub async fn erase(&self, caller: &Caller) -> Result<usize, Error> {
        let index_key = store::index_key(caller);
        let mut erased = 0;
        for (name, _) in self.state.fields(&index_key).await? {
            let items_key = store::items_key(caller, &name);
            for (id, _) in self.state.fields(&items_key).await? {
                self.state.delete_field(&items_key, &id).await?;
                erased += 1;
            }
            // This comes last, so that an erasure that fails halfway can be repeated.
            self.state.delete_field(&index_key, &name).await?;
        }
        Ok(erased)
    }
}
