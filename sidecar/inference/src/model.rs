//! Runs a transformer that was exported to ONNX, on one sequence at a time.
//!
//! There are no batches: dynamic int8 scales are taken over a whole batch, so a vector would depend
//! on its batch-mates.

mod middle_layer;
mod onnx_runtime;
mod session_pool;
mod tensors;
mod tokenizer;
mod tract;

use std::fs::File;
use std::path::PathBuf;

use tokenizers::Inputs;

pub(crate) use self::onnx_runtime::Workload;
pub(crate) use self::tensors::Output;
pub(crate) use self::tokenizer::Tokenizer;
use crate::error::{Error, Result};
use crate::hub::ModelSource;
use crate::runtime::Runtime;

/// Where exports put the graph, in order of preference.
const INT8_FILES: [&str; 3] = [
    "onnx/model_quantized.onnx",
    "onnx/model_quint8_avx2.onnx",
    "model_quantized.onnx",
];
const FLOAT_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
/// No real text needs more bytes than this for one token, so the rest is cut before it is
/// tokenized.
const MAX_BYTES_PER_TOKEN: usize = 32;

/// Which of a model's layers are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layers {
    Last,
    /// The middle one is left out of a graph in which it cannot be found.
    LastAndMiddle,
}

/// How a model is loaded.
#[derive(Clone, Copy)]
pub(crate) struct ModelOptions<'a> {
    /// The ONNX file within the model. By default the usual places are searched.
    pub file: Option<&'a str>,
    /// By default ONNX Runtime if it is found, and else tract.
    pub runtime: Option<Runtime>,
    /// The rest of a longer input is not read.
    pub max_tokens: usize,
    pub layers: Layers,
}

enum Engine {
    OnnxRuntime(onnx_runtime::Sessions),
    Tract(tract::Plan),
}

pub(crate) struct Transformer {
    name: String,
    graph: PathBuf,
    tokenizer: Tokenizer,
    engine: Engine,
    max_tokens: usize,
    reads_middle_layer: bool,
}

impl Transformer {
    pub fn open(name: &str, source: &ModelSource, options: ModelOptions<'_>) -> Result<Self> {
        let environment = onnx_runtime::environment(options.runtime)
            .map_err(|cause| Error::model(name, cause))?;
        let graph = match options.file {
            Some(file) => source.file(file)?,
            None if environment.is_some() => {
                find_graph(name, source, &[&INT8_FILES[..], &FLOAT_FILES].concat())?
            }
            None => find_graph(name, source, &FLOAT_FILES)?,
        };
        let middle = match options.layers {
            Layers::Last => None,
            Layers::LastAndMiddle => {
                middle_layer::find(&graph).map_err(|cause| Error::model(name, cause))?
            }
        };
        let reads_middle_layer = middle.is_some();
        let engine = match environment {
            Some(environment) => {
                let sessions = onnx_runtime::Sessions::new(name, environment, &graph, middle);
                Engine::OnnxRuntime(sessions)
            }
            None => {
                let plan =
                    tract::Plan::load(&graph, middle).map_err(|cause| Error::model(name, cause))?;
                Engine::Tract(plan)
            }
        };
        Ok(Self {
            name: name.to_owned(),
            graph,
            tokenizer: Tokenizer::open(source)?,
            engine,
            max_tokens: options.max_tokens,
            reads_middle_layer,
        })
    }

    /// Runs the model on a text or a pair of texts, cut to the model's length.
    pub fn run(&self, first: &str, second: Option<&str>, workload: Workload) -> Result<Output> {
        let input: Inputs = match second {
            Some(second) => (self.truncate(first), self.truncate(second)).into(),
            None => self.truncate(first).into(),
        };
        let encoding = self
            .tokenizer
            .encode(input, Some(self.max_tokens))
            .map_err(|cause| Error::model(&self.name, cause))?;
        match &self.engine {
            Engine::OnnxRuntime(sessions) => sessions.run(&encoding, workload),
            Engine::Tract(plan) => plan
                .run(&encoding)
                .map_err(|cause| Error::model(&self.name, cause)),
        }
    }

    fn truncate(&self, text: &str) -> String {
        let end = text.floor_char_boundary(self.max_tokens * MAX_BYTES_PER_TOKEN);
        text[..end].to_owned()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub fn reads_middle_layer(&self) -> bool {
        self.reads_middle_layer
    }

    /// Feeds `hasher` the files that decide the model's output.
    pub fn hash_files(&self, hasher: &mut blake3::Hasher) -> Result<()> {
        hasher.update_reader(File::open(&self.graph)?)?;
        hasher.update_reader(File::open(&self.tokenizer.path)?)?;
        Ok(())
    }
}

/// The first of the `candidates` that the model has.
fn find_graph(name: &str, source: &ModelSource, candidates: &[&str]) -> Result<PathBuf> {
    for candidate in candidates {
        if let Some(path) = source.optional_file(candidate)? {
            return Ok(path);
        }
    }
    let candidates = candidates.join(", ");
    let cause = format!("it has none of {candidates}; export it to ONNX, or set `file`");
    Err(Error::model(name, cause))
}
