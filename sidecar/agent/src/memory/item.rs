//! One thing that is remembered. Items are stored, so their serialized names are fixed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const DAY_MS: u64 = 86_400_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Content {
    Turn { user: String, assistant: String },
    Entity { name: String, value: String },
}

impl Content {
    /// The text that is embedded and searched.
    pub fn text(&self) -> String {
        match self {
            Self::Turn { user, assistant } => format!("{user}\n{assistant}"),
            Self::Entity { name, value } => format!("{name} {value}"),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Item {
    pub content: Content,
    /// In milliseconds since 1970, as is `last_used_ms`.
    #[serde(rename = "made")]
    pub created_ms: u64,
    #[serde(rename = "used")]
    last_used_ms: u64,
    /// As it was when the item was last used.
    weight: f64,
    /// The embedder's fingerprint, and a turn's vector in base64.
    embedding: Option<(String, String)>,
}

impl Item {
    pub fn new(content: Content, now_ms: u64) -> Self {
        Self {
            content,
            created_ms: now_ms,
            last_used_ms: now_ms,
            weight: 1.0,
            embedding: None,
        }
    }

    pub fn is_turn(&self) -> bool {
        matches!(self.content, Content::Turn { .. })
    }

    /// Its weight, which is multiplied by `decay` for each whole day without use.
    pub fn weight(&self, now_ms: u64, decay: f64) -> f64 {
        let idle_days = now_ms.saturating_sub(self.last_used_ms) / DAY_MS;
        self.weight * decay.powf(idle_days as f64)
    }

    pub fn record_use(&mut self, now_ms: u64, decay: f64) {
        self.weight = self.weight(now_ms, decay) + 1.0;
        self.last_used_ms = now_ms;
    }

    /// Keeps the `vector` that the embedder with `fingerprint` made.
    pub fn set_vector(&mut self, fingerprint: &str, vector: &[f32]) {
        let bytes: Vec<_> = vector.iter().copied().flat_map(f32::to_le_bytes).collect();
        self.embedding = Some((fingerprint.to_owned(), STANDARD.encode(bytes)));
    }

    /// Its vector, if the embedder with `fingerprint` made it.
    pub fn vector(&self, fingerprint: &str) -> Option<Vec<f32>> {
        let (made_by, encoded) = self.embedding.as_ref()?;
        if made_by != fingerprint {
            return None;
        }
        let bytes = STANDARD.decode(encoded).ok()?;
        let (floats, _) = bytes.as_chunks();
        Some(floats.iter().copied().map(f32::from_le_bytes).collect())
    }

    /// As it is listed for its user.
    pub fn describe(&self, now_ms: u64, decay: f64) -> Value {
        let mut description = json!(self.content);
        description["created"] = (self.created_ms / 1_000).into();
        description["weight"] = self.weight(now_ms, decay).into();
        description
    }
}

#[cfg(test)]
mod tests {
    use super::{Content, DAY_MS, Item};

    fn entity() -> Content {
        Content::Entity {
            name: "order".into(),
            value: "1".into(),
        }
    }

    #[test]
    fn weight_rises_on_use_and_decays_by_the_day() {
        let mut item = Item::new(entity(), 0);
        assert_eq!(item.weight(DAY_MS - 1, 0.5), 1.0);
        assert_eq!(item.weight(2 * DAY_MS, 0.5), 0.25);
        item.record_use(2 * DAY_MS, 0.5);
        assert_eq!(item.weight(3 * DAY_MS, 0.5), 0.625);
    }

    #[test]
    fn an_item_keeps_its_stored_form() {
        let stored = concat!(
            r#"{"content":{"kind":"entity","name":"order","value":"1"},"#,
            r#""made":7,"used":7,"weight":1.0,"embedding":["model","AACAPw=="]}"#,
        );
        let mut item = Item::new(entity(), 7);
        item.set_vector("model", &[1.0]);
        assert_eq!(serde_json::to_string(&item).unwrap(), stored);

        let read: Item = serde_json::from_str(stored).unwrap();
        assert_eq!(read.vector("model"), Some(vec![1.0]));
        assert_eq!(read.vector("another model"), None);
    }
}
