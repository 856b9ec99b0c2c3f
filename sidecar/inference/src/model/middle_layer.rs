//! Finds a transformer's middle layer in its ONNX graph, which exports keep to themselves.

use std::path::Path;

use prost::Message;
use tract_onnx::pb::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
use tract_onnx::prelude::{Framework, TractResult};

/// The name of the tensor that leaves the first half of the layers, in a model of BERT's family.
pub fn find(graph: &Path) -> TractResult<Option<String>> {
    let model = tract_onnx::onnx().proto_model_for_path(graph)?;
    let nodes = model.graph.unwrap_or_default().node;
    let layer_ends: Vec<&NodeProto> = nodes.iter().filter(|node| ends_layer(node)).collect();
    let first_half = &layer_ends[..layer_ends.len() / 2];
    Ok(first_half
        .last()
        .and_then(|node| node.output.first().cloned()))
}

/// Exporters name nodes as they please, but keep the names of the weights.
fn ends_layer(node: &NodeProto) -> bool {
    node.input.iter().any(|weight| {
        weight.ends_with(".output.LayerNorm.bias") && !weight.contains(".attention.output.")
    })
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
