/// The largest value that can be stored.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The `state:` section cannot be used.
    #[error("state: {0}")]
    Config(String),
    /// Redis did not answer. A write may still have been applied.
    #[error("Redis is unavailable: {0}")]
    Unavailable(String),
    /// The key's family holds only values that must be kept, and has no room for another.
    #[error("the in-process state is full; raise state.memory_mb or set state.redis")]
    Full,
    /// The value is over [`MAX_VALUE_BYTES`].
    #[error("a value of {0} bytes is over the limit of {MAX_VALUE_BYTES}")]
    TooLarge(usize),
}
