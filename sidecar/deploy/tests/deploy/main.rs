//! The fields of the manifests on which safety rests, and the seeded module.

mod envoy;
mod envoy_gateway;
mod istio;
mod seed;

use clap::{Args, Command};
use serde_json::Value;
use signalbox_compiler::Project;
use signalbox_deploy::render::mesh::Manifest;

/// Rendering only hashes the module, so any bytes will do.
const MODULE: &[u8] = b"module";

/// One upstream in plain text, and one with TLS and a key.
const CONFIG: &str = "
upstreams:
  local: {url: 'http://vllm:8000'}
  paid: {url: 'https://api.example.com', api_key: {env: PAID_KEY}}
routes:
  - {requested_model: paid, upstream: paid}
  - {upstream: local}
";
const EXACT_HOSTS: &str = "scope: {hosts: [llm.example.com]}";

/// The project of [`CONFIG`] and the `extra` lines.
fn project(extra: &str) -> Project {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("signalbox.yaml");
    std::fs::write(&path, format!("{CONFIG}{extra}\n")).unwrap();
    Project::load(&path).unwrap()
}

fn parse_options<T: Args>(arguments: &[&str]) -> T {
    let command = T::augment_args(Command::new("render").no_binary_name(true));
    let matches = command.try_get_matches_from(arguments).unwrap();
    T::from_arg_matches(&matches).unwrap()
}

fn position(manifests: &[Manifest], kind: &str, name: &str) -> usize {
    let found = manifests.iter().position(|manifest| {
        manifest.object["kind"] == kind && manifest.object["metadata"]["name"] == name
    });
    found.unwrap_or_else(|| panic!("no {kind} is named {name}"))
}

fn spec<'a>(manifests: &'a [Manifest], kind: &str, name: &str) -> &'a Value {
    &manifests[position(manifests, kind, name)].object["spec"]
}

/// The value at `pointer` in each item of `list`, or null where there is none.
fn pluck(list: &Value, pointer: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}
