use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ort::environment::Environment;
use ort::session::Session;
use ort::value::Tensor;
use parking_lot::{Condvar, Mutex};
use tokenizers::Encoding;

use super::{Lane, Output, input_values, middle_layer};
use crate::{Error, Result, cores};

const VARIABLE: &str = "SIGNALBOX_ONNXRUNTIME";
/// Where a graph that is loaded from memory finds weights that are in files of their own.
const EXTERNAL_WEIGHTS_FOLDER: &str = "session.model_external_initializers_file_folder_path";
const LONGEST_WAIT: Duration = Duration::from_secs(60);

fn named_library() -> Option<PathBuf> {
    std::env::var_os(VARIABLE)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// The process's ONNX Runtime. Its absence is an error only if it was asked for.
pub fn environment(required: bool) -> Result<Option<Environment>, String> {
    static LOADED: LazyLock<Result<Environment, String>> = LazyLock::new(|| {
        let name = format!(
            "{}onnxruntime{}",
            std::env::consts::DLL_PREFIX,
            std::env::consts::DLL_SUFFIX
        );
        let cached =
            Some(signalbox_files::cache_dir().join("lib").join(&name)).filter(|path| path.exists());
        let library = named_library().or(cached).unwrap_or_else(|| name.into());
        let builder = ort::init_from(library).map_err(|error| error.to_string())?;
        builder
            .with_telemetry(false)
            .build()
            .map_err(|error| error.to_string())
    });
    match &*LOADED {
        Ok(environment) => Ok(Some(environment.clone())),
        Err(cause) if required || named_library().is_some() => Err(format!(
            "cannot load ONNX Runtime ({cause}); run `signalbox setup`, or set {VARIABLE} to its path"
        )),
        Err(_) => {
            tracing::warn!(
                "ONNX Runtime was not found, so models run under tract, which is slower; run `signalbox setup`"
            );
            Ok(None)
        }
    }
}

/// Single-threaded sessions of one graph, made on demand: at most one a core in each lane.
pub struct Sessions {
    name: String,
    environment: Environment,
    graph: PathBuf,
    /// The tensor that is read beside the first output.
    middle: Option<String>,
    queries: Pool,
    documents: Pool,
}

impl Sessions {
    pub fn new(name: &str, environment: Environment, graph: &Path, middle: Option<String>) -> Self {
        Self {
            name: name.to_owned(),
            environment,
            graph: graph.to_owned(),
            middle,
            queries: Pool::new(),
            documents: Pool::new(),
        }
    }

    pub fn run(&self, encoding: &Encoding, lane: Lane) -> Result<Output> {
        let pool = if lane == Lane::Query {
            &self.queries
        } else {
            &self.documents
        };
        let busy = || Error::Unavailable {
            name: self.name.clone(),
            cause: "every session is busy".to_owned(),
        };
        let mut slot = pool.take().ok_or_else(busy)?;
        let output = self.run_in(&mut slot, encoding);
        pool.put_back(slot);
        output.map_err(|cause| Error::model(&self.name, cause))
    }

    fn run_in(&self, slot: &mut Option<Session>, encoding: &Encoding) -> ort::Result<Output> {
        let session = match slot {
            Some(session) => session,
            None => slot.insert(self.open()?),
        };
        let mut inputs = Vec::new();
        for input in session.inputs() {
            let tensor =
                Tensor::from_array(([1, encoding.len()], input_values(input.name(), encoding)))?;
            inputs.push((input.name().to_owned(), tensor));
        }
        let outputs = session.run(inputs)?;
        let first = outputs
            .values()
            .next()
            .ok_or_else(|| ort::Error::new("the graph has no output"))?;
        let (shape, values) = first.try_extract_tensor::<f32>()?;
        let middle = self.middle.as_ref().and_then(|name| outputs.get(name));
        Ok(Output {
            values: values.to_vec(),
            middle: middle
                .map(|it| it.try_extract_tensor().map(|(_, values)| values.to_vec()))
                .transpose()?,
            width: shape.last().map_or(1, |&width| width as usize),
        })
    }

    fn open(&self) -> ort::Result<Session> {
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

/// A stack of slots, so that the warmest session is used first and an empty slot is filled only
/// under load.
struct Pool {
    idle: Mutex<Vec<Option<Session>>>,
    freed: Condvar,
}

impl Pool {
    fn new() -> Self {
        Self {
            idle: Mutex::new((0..cores()).map(|_| None).collect()),
            freed: Condvar::new(),
        }
    }

    fn take(&self) -> Option<Option<Session>> {
        let mut idle = self.idle.lock();
        self.freed.wait_while_until(
            &mut idle,
            |idle| idle.is_empty(),
            Instant::now() + LONGEST_WAIT,
        );
        idle.pop()
    }

    fn put_back(&self, slot: Option<Session>) {
        self.idle.lock().push(slot);
        self.freed.notify_one();
    }
}
