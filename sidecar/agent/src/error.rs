//! Errors in the config.

/// What is wrong with a part of the config, and at which of its keys.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Flaw {
    /// A path such as `checks/schema`, relative to what was checked.
    pub key: String,
    /// What is wrong.
    pub cause: String,
}

impl Flaw {
    pub(crate) fn new(key: &str, cause: impl ToString) -> Self {
        Self {
            key: key.to_owned(),
            cause: cause.to_string(),
        }
    }

    /// Fails unless `value`, which the config has under `key`, is from 1 to `max`.
    pub(crate) fn ensure_in_range(value: u64, key: &str, max: u64) -> Result<(), Self> {
        let name = key.rsplit('/').next().unwrap_or(key);
        check_range(value, name, max).map_err(|cause| Self::new(key, cause))
    }
}

/// Fails unless `value`, which users know as `name`, is from 1 to `max`.
pub fn check_range(value: u64, name: &str, max: u64) -> Result<(), String> {
    if (1..=max).contains(&value) {
        Ok(())
    } else {
        Err(format!("`{name}` must be from 1 to {max}"))
    }
}
