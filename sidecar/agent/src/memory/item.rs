//! One thing that is remembered.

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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Item {
    pub content: Content,
    /// In milliseconds since 1970, as is `used`.
    pub made: u64,
    used: u64,
    /// As it was when the item was last used.
    weight: f64,
    /// The embedder's fingerprint, and a turn's vector in base64.
    embedding: Option<(String, String)>,
}

impl Item {
    pub fn new(content: Content, now: u64, embedding: Option<(&str, Vec<f32>)>) -> Self {
        let embedding = embedding.map(|(embedder, vector)| {
            (
                embedder.to_owned(),
                STANDARD.encode(
                    vector
                        .into_iter()
                        .flat_map(f32::to_le_bytes)
                        .collect::<Vec<_>>(),
                ),
            )
        });
        Self {
            content,
            made: now,
            used: now,
            weight: 1.0,
            embedding,
        }
    }

    /// Its weight, which is multiplied by `decay` for each whole day without use.
    pub fn weight(&self, now: u64, decay: f64) -> f64 {
        self.weight * decay.powf((now.saturating_sub(self.used) / DAY_MS) as f64)
    }

    pub fn note_use(&mut self, now: u64, decay: f64) {
        (self.weight, self.used) = (self.weight(now, decay) + 1.0, now);
    }

    /// Its vector, if `embedder` made it.
    pub fn vector(&self, embedder: &str) -> Option<Vec<f32>> {
        let (_, encoded) = self
            .embedding
            .as_ref()
            .filter(|(maker, _)| maker == embedder)?;
        Some(
            STANDARD
                .decode(encoded)
                .ok()?
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(f32::from_le_bytes)
                .collect(),
        )
    }

    pub fn text(&self) -> String {
        match &self.content {
            Content::Turn { user, assistant } => format!("{user}\n{assistant}"),
            Content::Entity { name, value } => format!("{name} {value}"),
        }
    }

    /// As it is listed for its user.
    pub fn describe(&self, now: u64, decay: f64) -> Value {
        let mut described = json!(self.content);
        described["created"] = (self.made / 1_000).into();
        described["weight"] = self.weight(now, decay).into();
        described
    }
}

#[cfg(test)]
mod tests {
    use super::{Content, DAY_MS, Item};

    #[test]
    fn weight_rises_on_use_and_decays_by_the_day() {
        let mut item = Item::new(
            Content::Entity {
                name: "order".into(),
                value: "1".into(),
            },
            0,
            None,
        );
        assert_eq!(item.weight(DAY_MS - 1, 0.5), 1.0);
        assert_eq!(item.weight(2 * DAY_MS, 0.5), 0.25);
        item.note_use(2 * DAY_MS, 0.5);
        assert_eq!(item.weight(3 * DAY_MS, 0.5), 0.625);
    }
}
