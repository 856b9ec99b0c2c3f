//! Runs a graph under ONNX Runtime, which is loaded as a shared library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ort::environment::Environment;
use ort::session::Session;
use ort::value::Tensor;
use signalbox_files::cache_dir;
use tokenizers::Encoding;

use super::middle_layer;
use super::session_pool::{SessionPool, Slot};
use super::tensors::{Output, input_values};
use crate::error::{Error, Result};
use crate::runtime::Runtime;

const LIBRARY_VARIABLE: &str = "SIGNALBOX_ONNXRUNTIME";
/// Where a graph that is loaded from memory finds weights that are in files of their own.
const EXTERNAL_WEIGHTS_FOLDER: &str = "session.model_external_initializers_file_folder_path";

/// The process's ONNX Runtime, or nothing if tract is to be used. Its absence is an error only if
/// it was asked for.
pub fn environment(requested: Option<Runtime>) -> Result<Option<Environment>, String> {
    static LOADED: LazyLock<Result<Environment, String>> = LazyLock::new(load_library);

    if requested == Some(Runtime::Tract) {
        return Ok(None);
    }
    match &*LOADED {
        Ok(environment) => Ok(Some(environment.clone())),
        Err(cause) if requested.is_some() || configured_library().is_some() => Err(format!(
            "cannot load ONNX Runtime ({cause}); run `signalbox setup`, or set \
             {LIBRARY_VARIABLE} to its path"
        )),
        Err(_) => {
            tracing::warn!(
                "ONNX Runtime was not found, so models run under tract, which is slower; run \
                 `signalbox setup`"
            );
            Ok(None)
        }
    }
}

fn load_library() -> Result<Environment, String> {
    let library = configured_library().unwrap_or_else(default_library);
    let builder = ort::init_from(library).map_err(|error| error.to_string())?;
    builder
        .with_telemetry(false)
        .build()
        .map_err(|error| error.to_string())
}

fn configured_library() -> Option<PathBuf> {
    std::env::var_os(LIBRARY_VARIABLE)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// The library in the cache, or else its bare name, which the system's loader looks up.
fn default_library() -> PathBuf {
    let name = format!("{DLL_PREFIX}onnxruntime{DLL_SUFFIX}");
    let cached = cache_dir().join("lib").join(&name);
    if cached.exists() { cached } else { name.into() }
}

/// Queries and documents run on separate sessions, so that a build never makes a query wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Workload {
    Query,
    Document,
}

/// Single-threaded sessions of one graph, made on demand: at most one a core for each workload.
pub struct Sessions {
    name: String,
    environment: Environment,
    graph: PathBuf,
    /// The tensor that is read beside the first output.
    middle: Option<String>,
    queries: SessionPool,
    documents: SessionPool,
}

impl Sessions {
    pub fn new(name: &str, environment: Environment, graph: &Path, middle: Option<String>) -> Self {
        Self {
            name: name.to_owned(),
            environment,
            graph: graph.to_owned(),
            middle,
            queries: SessionPool::new(),
            documents: SessionPool::new(),
        }
    }

    pub fn run(&self, encoding: &Encoding, workload: Workload) -> Result<Output> {
        let pool = match workload {
            Workload::Query => &self.queries,
            Workload::Document => &self.documents,
        };
        let Some(mut slot) = pool.acquire() else {
            return Err(Error::unavailable(&self.name, "every session is busy"));
        };
        let output = self.run_in(&mut slot, encoding);
        pool.release(slot);
        output.map_err(|cause| Error::model(&self.name, cause))
    }

    fn run_in(&self, slot: &mut Slot, encoding: &Encoding) -> ort::Result<Output> {
        let session = match slot {
            Some(session) => session,
            None => slot.insert(self.open_session()?),
        };
        let mut inputs = Vec::new();
        for input in session.inputs() {
            let values = input_values(input.name(), encoding);
            let tensor = Tensor::from_array(([1, encoding.len()], values))?;
            inputs.push((input.name().to_owned(), tensor));
        }
        let outputs = session.run(inputs)?;
        let first = outputs
            .values()
            .next()
            .ok_or_else(|| ort::Error::new("the graph has no output"))?;
        let (shape, values) = first.try_extract_tensor::<f32>()?;
        let middle = match self.middle.as_ref().and_then(|name| outputs.get(name)) {
            Some(tensor) => {
                let (_, values) = tensor.try_extract_tensor::<f32>()?;
                Some(values.to_vec())
            }
            None => None,
        };
        Ok(Output {
            values: values.to_vec(),
            middle,
            width: shape.last().map_or(1, |&width| width as usize),
        })
    }

    fn open_session(&self) -> ort::Result<Session> {
        let mut builder = Session::builder(&self.environment)?.with_intra_threads(1)?;
        let Some(middle) = &self.middle else {
            return builder.commit_from_file(&self.graph);
        };
        let graph = middle_layer::expose(&self.graph, middle)
            .map_err(|cause| ort::Error::new(cause.to_string()))?;
        let folder = self.graph.parent().unwrap_or(&self.graph).to_string_lossy();
        builder
            .with_config_entry(EXTERNAL_WEIGHTS_FOLDER, folder)?
            .commit_from_memory(&graph)
    }
}
