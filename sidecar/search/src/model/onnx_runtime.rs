use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ort::environment::Environment;
use ort::session::Session;
use ort::value::Tensor;
use parking_lot::{Condvar, Mutex};
use tokenizers::Encoding;

use super::{Lane, Output, input_values};
use crate::{Error, Result, cores};

const VARIABLE: &str = "SIGNALBOX_ONNXRUNTIME";
const LONGEST_WAIT: Duration = Duration::from_secs(60);

fn named_library() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The process's ONNX Runtime. Its absence is an error only if it was asked for.
pub fn environment(required: bool) -> Result<Option<Environment>, String> {
    static LOADED: LazyLock<Result<Environment, String>> = LazyLock::new(|| {
        let name = format!("{}onnxruntime{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX);
        let cached = Some(signalbox_files::cache_dir().join("lib").join(&name)).filter(|path| path.exists());
        let library = named_library().or(cached).unwrap_or_else(|| name.into());
        let builder = ort::init_from(library).map_err(|error| error.to_string())?;
        builder.with_telemetry(false).build().map_err(|error| error.to_string())
    });
    match &*LOADED {
        Ok(environment) => Ok(Some(environment.clone())),
        Err(cause) if required || named_library().is_some() => {
            Err(format!("cannot load ONNX Runtime ({cause}); set {VARIABLE} to the library's path"))
        }
        Err(_) => {
            tracing::warn!("ONNX Runtime was not found, so models run under tract, which is slower; set {VARIABLE}");
            Ok(None)
        }
    }
}

/// Single-threaded sessions of one graph, made on demand: at most one a core in each lane.
pub struct Sessions {
    name: String,
    environment: Environment,
    graph: PathBuf,
    queries: Pool,
    documents: Pool,
}

impl Sessions {
    pub fn new(name: &str, environment: Environment, graph: &Path) -> Self {
        Self {
            name: name.to_owned(),
            environment,
            graph: graph.to_owned(),
            queries: Pool::new(),
            documents: Pool::new(),
        }
    }

    pub fn run(&self, encoding: &Encoding, lane: Lane) -> Result<Output> {
        let pool = if lane == Lane::Query { &self.queries } else { &self.documents };
        let busy = || Error::Unavailable { name: self.name.clone(), cause: "every session is busy".to_owned() };
        let mut slot = pool.take().ok_or_else(busy)?;
        let output = self.run_in(&mut slot, encoding);
        pool.put_back(slot);
        output.map_err(|cause| Error::model(&self.name, cause))
    }

    fn run_in(&self, slot: &mut Option<Session>, encoding: &Encoding) -> ort::Result<Output> {
        let session = match slot {
            Some(session) => session,
            None => {
                slot.insert(Session::builder(&self.environment)?.with_intra_threads(1)?.commit_from_file(&self.graph)?)
            }
        };
        let mut inputs = Vec::new();
        for input in session.inputs() {
            let tensor = Tensor::from_array(([1, encoding.len()], input_values(input.name(), encoding)))?;
            inputs.push((input.name().to_owned(), tensor));
        }
        let outputs = session.run(inputs)?;
        let first = outputs.values().next().ok_or_else(|| ort::Error::new("the graph has no output"))?;
        let (shape, values) = first.try_extract_tensor::<f32>()?;
        Ok(Output { values: values.to_vec(), width: shape.last().map_or(1, |&width| width as usize) })
    }
}

/// A stack of slots, so that the warmest session is used first and an empty slot is filled only under load.
struct Pool {
    idle: Mutex<Vec<Option<Session>>>,
    freed: Condvar,
}

impl Pool {
    fn new() -> Self {
        Self { idle: Mutex::new((0..cores()).map(|_| None).collect()), freed: Condvar::new() }
    }

    fn take(&self) -> Option<Option<Session>> {
        let mut idle = self.idle.lock();
        self.freed.wait_while_until(&mut idle, |idle| idle.is_empty(), Instant::now() + LONGEST_WAIT);
        idle.pop()
    }

    fn put_back(&self, slot: Option<Session>) {
        self.idle.lock().push(slot);
        self.freed.notify_one();
    }
}
