//! Runs a graph under tract, which is built in.

use std::path::Path;

use tokenizers::Encoding;
use tract_onnx::prelude::*;

use super::tensors::{Output, input_values};

/// A graph optimised for one sequence of any length.
pub struct Plan {
    plan: Arc<TypedRunnableModel>,
    input_names: Vec<String>,
}

impl Plan {
    pub fn load(graph: &Path, middle: Option<String>) -> TractResult<Self> {
        let mut model = tract_onnx::onnx()
            .with_ignore_output_shapes(true)
            .model_for_path(graph)?;
        let mut input_names = Vec::new();
        for outlet in model.input_outlets()? {
            input_names.push(model.node(outlet.node).name.clone());
        }

        let mut outputs = Vec::from_iter(model.output_outlets()?.first().copied());
        outputs.extend(middle.and_then(|tensor| model.find_outlet_label(&tensor)));
        model.select_output_outlets(&outputs)?;

        let tokens = model.symbols.sym("tokens");
        for input in 0..input_names.len() {
            model.set_input_fact(input, i64::fact([1.to_dim(), tokens.to_dim()]).into())?;
        }
        Ok(Self {
            plan: model.into_optimized()?.into_runnable()?,
            input_names,
        })
    }

    pub fn run(&self, encoding: &Encoding) -> TractResult<Output> {
        let mut inputs = TVec::new();
        for name in &self.input_names {
            let tensor = Tensor::from_shape(&[1, encoding.len()], &input_values(name, encoding))?;
            inputs.push(tensor.into());
        }
        let outputs = self.plan.run(inputs)?;
        let first = outputs
            .first()
            .ok_or_else(|| TractError::msg("the graph has no output"))?;
        Ok(Output {
            values: to_vec(first)?,
            middle: outputs.get(1).map(to_vec).transpose()?,
            width: first.shape().last().copied().unwrap_or(1),
        })
    }
}

fn to_vec(tensor: &TValue) -> TractResult<Vec<f32>> {
    Ok(tensor.to_plain_array_view()?.iter().copied().collect())
}
