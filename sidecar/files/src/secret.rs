use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A secret, named by the environment variable that holds it. Config files never hold the value.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "SecretForm")]
pub struct Secret {
    /// The environment variable's name.
    pub env: String,
}

/// Being untagged, it refuses anything else with its own message, which does not quote what may be
/// a key.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a secret is not written here; name its variable with `{env: NAME}`"
)]
enum SecretForm {
    Named { env: String },
}

impl From<SecretForm> for Secret {
    fn from(SecretForm::Named { env }: SecretForm) -> Self {
        Self { env }
    }
}

/// A secret's variable is unset or empty.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the environment variable {0} is not set")]
pub struct MissingSecret(pub String);

impl Secret {
    /// The secret's value.
    pub fn reveal(&self) -> Result<String, MissingSecret> {
        let value = std::env::var(&self.env).unwrap_or_default();
        // Kubernetes Secrets made from a file usually end in a newline.
        match value.trim() {
            "" => Err(MissingSecret(self.env.clone())),
            value => Ok(value.to_owned()),
        }
    }
}
