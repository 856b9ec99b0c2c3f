//! Finds a transformer's middle layer in its ONNX graph, which exports keep to themselves.

use std::path::Path;

use prost::Message;
use tract_onnx::pb::{GraphProto, ModelProto, ValueInfoProto};
use tract_onnx::prelude::{Framework, TractResult};

/// The name of the tensor that leaves the first half of the layers, in a model of BERT's family.
pub fn find(graph: &Path) -> TractResult<Option<String>> {
    let nodes = tract_onnx::onnx()
        .proto_model_for_path(graph)?
        .graph
        .unwrap_or_default()
        .node;
    // Exporters name nodes as they please, but keep the names of the weights.
    let ends_layer = |weight: &String| {
        weight.ends_with(".output.LayerNorm.bias") && !weight.contains(".attention.output.")
    };
    let layers: Vec<_> = nodes
        .iter()
        .filter(|node| node.input.iter().any(ends_layer))
        .collect();
    Ok(layers[..layers.len() / 2]
        .last()
        .and_then(|node| node.output.first().cloned()))
}

/// The graph's file, with `tensor` as one more output.
pub fn expose(graph: &Path, tensor: &str) -> std::io::Result<Vec<u8>> {
    let output = vec![ValueInfoProto {
        name: tensor.to_owned(),
        ..Default::default()
    }];
    let addition = ModelProto {
        graph: Some(GraphProto {
            output,
            ..Default::default()
        }),
        ..Default::default()
    };
    // Protocol Buffers merges messages that follow each other, so the rest need not be rewritten.
    let mut file = std::fs::read(graph)?;
    file.extend(addition.encode_to_vec());
    Ok(file)
}
