use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What runs a local model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    /// ONNX Runtime, from `SIGNALBOX_ONNXRUNTIME`, the cache's `lib` folder or the system. It runs
    /// int8 models.
    OnnxRuntime,
    /// The built-in engine, which needs no library and is several times slower.
    Tract,
}
