//! Runs a transformer that was exported to ONNX, on one sequence at a time.
//!
//! There are no batches: dynamic int8 scales are taken over a whole batch, so a vector would depend
//! on its batch-mates.

mod middle_layer;
mod onnx_runtime;
mod tract;

use std::path::{Path, PathBuf};

use crate::ModelSource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::FileError;
use tokenizers::{EncodeOptions, Encoding, Inputs, Override, Tokenizer, TruncationParams};

use crate::{Error, Result};

const INT8_FILES: [&str; 3] = [
    "onnx/model_quantized.onnx",
    "onnx/model_quint8_avx2.onnx",
    "model_quantized.onnx",
];
const FLOAT_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
/// No real text needs more bytes than this for one token, so the rest is cut before it is
/// tokenized.
const BYTES_PER_TOKEN: usize = 32;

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

/// Queries and documents run on separate sessions, so that a build never makes a query wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Query,
    Document,
}

/// Which of a model's layers are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layers {
    Last,
    /// The middle one is left out of a graph in which it cannot be found.
    LastAndMiddle,
}

/// What a model makes of a sequence.
pub(crate) struct Output {
    /// The graph's first output.
    pub values: Vec<f32>,
    /// The middle layer's vector of each token, if it is read.
    pub middle: Option<Vec<f32>>,
    /// The length of the last axis.
    pub width: usize,
}

enum Engine {
    OnnxRuntime(onnx_runtime::Sessions),
    Tract(tract::Plan),
}

pub(crate) struct Transformer {
    name: String,
    pub tokenizer: Vocabulary,
    engine: Engine,
    max_tokens: usize,
    pub reads_middle_layer: bool,
    /// The files that decide the model's output.
    pub files: [PathBuf; 2],
}

impl Transformer {
    pub fn open(
        name: &str,
        source: &ModelSource,
        file: Option<&str>,
        runtime: Option<Runtime>,
        max_tokens: usize,
        layers: Layers,
    ) -> Result<Self> {
        let environment = match runtime {
            Some(Runtime::Tract) => None,
            _ => onnx_runtime::environment(runtime.is_some())
                .map_err(|cause| Error::model(name, cause))?,
        };
        let graph = match file {
            Some(file) => source.file(file)?,
            None => find_graph(name, source, environment.is_some())?,
        };
        let middle = match layers {
            Layers::Last => None,
            Layers::LastAndMiddle => {
                middle_layer::find(&graph).map_err(|cause| Error::model(name, cause))?
            }
        };
        let reads_middle_layer = middle.is_some();
        let engine = match environment {
            Some(environment) => Engine::OnnxRuntime(onnx_runtime::Sessions::new(
                name,
                environment,
                &graph,
                middle,
            )),
            None => Engine::Tract(
                tract::Plan::load(&graph, middle).map_err(|cause| Error::model(name, cause))?,
            ),
        };
        let vocabulary = source.file("tokenizer.json")?;
        let tokenizer = Vocabulary::read(&vocabulary)?;
        Ok(Self {
            name: name.to_owned(),
            tokenizer,
            engine,
            max_tokens,
            reads_middle_layer,
            files: [graph, vocabulary],
        })
    }

    /// Runs the model on a text or a pair of texts, cut to the model's length.
    pub fn run(&self, first: &str, second: Option<&str>, lane: Lane) -> Result<Output> {
        let clip = |text: &str| {
            text[..text.floor_char_boundary(self.max_tokens * BYTES_PER_TOKEN)].to_owned()
        };
        let input: Inputs = match second {
            Some(second) => (clip(first), clip(second)).into(),
            None => clip(first).into(),
        };
        let encoding = self.tokenizer.encode(input, Some(self.max_tokens));
        let encoding = encoding.map_err(|cause| Error::model(&self.name, cause))?;
        match &self.engine {
            Engine::OnnxRuntime(sessions) => sessions.run(&encoding, lane),
            Engine::Tract(plan) => plan
                .run(&encoding)
                .map_err(|cause| Error::model(&self.name, cause)),
        }
    }
}

fn find_graph(name: &str, source: &ModelSource, int8: bool) -> Result<PathBuf> {
    let candidates: Vec<&str> = INT8_FILES
        .into_iter()
        .filter(|_| int8)
        .chain(FLOAT_FILES)
        .collect();
    for candidate in &candidates {
        if let Some(path) = source.optional_file(candidate)? {
            return Ok(path);
        }
    }
    Err(Error::model(
        name,
        format!(
            "it has none of {}; export it to ONNX, or set `file`",
            candidates.join(", ")
        ),
    ))
}

/// The values that a graph's input of this name takes.
fn input_values(name: &str, encoding: &Encoding) -> Vec<i64> {
    match (name, encoding.type_ids()) {
        ("attention_mask", _) => vec![1; encoding.len()],
        ("token_type_ids", Some(types)) => types.iter().map(|&kind| kind.into()).collect(),
        ("token_type_ids", None) => vec![0; encoding.len()],
        ("position_ids", _) => (0..).take(encoding.len()).collect(),
        _ => encoding.ids().iter().map(|&id| id.into()).collect(),
    }
}

/// A tokenizer that ignores the padding and truncation saved with it, and reads `[SEP]` in a text
/// as text.
pub(crate) struct Vocabulary(Tokenizer);

impl Vocabulary {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self(
            tokenizers::from_file(path).map_err(|cause| FileError::new(path, cause))?,
        ))
    }

    /// With a `limit`, the model's input, special tokens included; without one, the bare tokens of
    /// the whole text.
    fn encode(&self, input: Inputs, limit: Option<usize>) -> tokenizers::Result<Encoding> {
        let mut options = EncodeOptions::no_specials()
            .with_encode_special_tokens(true)
            .without_padding();
        options.truncation = Override::Off;
        if let Some(limit) = limit {
            let mut truncation = TruncationParams::default();
            truncation.max_length = limit;
            options = options
                .with_add_special_tokens(true)
                .with_truncation(truncation);
        }
        self.0
            .encode(input, &options)
            .wait()?
            .pop()
            .ok_or_else(|| "the tokenizer returned nothing".into())
    }

    /// The text's tokens, or its bytes, which are never fewer, if it cannot be tokenized.
    pub fn count(&self, text: &str) -> usize {
        self.encode(text.into(), None)
            .map_or(text.len(), |encoding| encoding.len())
    }

    /// English vocabularies turn most Chinese characters into the unknown token, or into several
    /// bytes each.
    pub fn reads_chinese(&self) -> bool {
        const PROBE: &str = "请问如何配置网关的限流规则并查询订单退款进度";
        let unknown = ["[UNK]", "<unk>"].map(|token| self.0.token_to_id(token));
        self.encode(PROBE.into(), None).is_ok_and(|encoding| {
            encoding.len() <= PROBE.chars().count() + 1
                && encoding
                    .ids()
                    .iter()
                    .all(|&id| !unknown.contains(&Some(id)))
        })
    }
}
