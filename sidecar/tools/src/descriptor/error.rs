//! A mistake in a descriptor.

use std::ops::RangeInclusive;

/// What is wrong with a descriptor, and at which key.
#[derive(Debug)]
pub(crate) struct DescriptorError {
    pub pointer: String,
    pub cause: String,
}

impl DescriptorError {
    pub fn new(pointer: impl Into<String>, cause: impl Into<String>) -> Self {
        Self {
            pointer: pointer.into(),
            cause: cause.into(),
        }
    }
}

pub(crate) fn ensure(
    holds: bool,
    pointer: &str,
    cause: impl Into<String>,
) -> Result<(), DescriptorError> {
    if holds {
        Ok(())
    } else {
        Err(DescriptorError::new(pointer, cause))
    }
}

pub(super) fn ensure_within(
    value: u64,
    pointer: &str,
    range: RangeInclusive<u64>,
) -> Result<(), DescriptorError> {
    let key = pointer.replace('/', ".");
    let cause = format!(
        "`{key}` is {value}; it must be from {} to {}",
        range.start(),
        range.end()
    );
    ensure(range.contains(&value), pointer, cause)
}
