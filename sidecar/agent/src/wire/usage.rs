//! The `usage` object of a reply, in any of the APIs.

use serde_json::Value;

/// The counts that do not include one another.
const TOKEN_COUNTS: [&str; 6] = [
    "prompt_tokens",
    "completion_tokens",
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
];

/// Adds each count in `usage` to the same one in `sum`. What is not a count is replaced.
pub fn add(sum: &mut Value, usage: &Value) {
    match (sum, usage) {
        (Value::Object(sums), Value::Object(counts)) => {
            for (name, count) in counts {
                add(sums.entry(name).or_insert(Value::Null), count);
            }
        }
        (_, Value::Null) => {}
        (sum, count) => {
            *sum = match (sum.as_u64(), count.as_u64()) {
                (Some(sum), Some(count)) => sum.saturating_add(count).into(),
                _ => count.clone(),
            };
        }
    }
}

/// The tokens that `usage` says were read and written.
pub fn total_tokens(usage: &Value) -> Option<u64> {
    TOKEN_COUNTS
        .iter()
        .filter_map(|name| usage[name].as_u64())
        .reduce(u64::saturating_add)
}
