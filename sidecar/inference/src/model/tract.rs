use std::path::Path;

use tokenizers::Encoding;
use tract_onnx::prelude::*;

use super::{Output, input_values};

/// A graph optimised for one sequence of any length.
pub struct Plan {
    plan: Arc<TypedRunnableModel>,
    inputs: Vec<String>,
}

impl Plan {
    pub fn load(graph: &Path, middle: Option<String>) -> TractResult<Self> {
        let mut model = tract_onnx::onnx()
            .with_ignore_output_shapes(true)
            .model_for_path(graph)?;
        let inputs: Vec<String> = model
            .input_outlets()?
            .iter()
            .map(|at| model.node(at.node).name.clone())
            .collect();
        let middle = middle.and_then(|tensor| model.find_outlet_label(&tensor));
        let outputs: Vec<OutletId> = model
            .output_outlets()?
            .iter()
            .copied()
            .take(1)
            .chain(middle)
            .collect();
        model.select_output_outlets(&outputs)?;
        let tokens = model.symbols.sym("tokens");
        for input in 0..inputs.len() {
            model.set_input_fact(input, i64::fact([1.to_dim(), tokens.to_dim()]).into())?;
        }
        Ok(Self {
            plan: model.into_optimized()?.into_runnable()?,
            inputs,
        })
    }

    pub fn run(&self, encoding: &Encoding) -> TractResult<Output> {
        let tensor = |name: &String| {
            Ok(Tensor::from_shape(&[1, encoding.len()], &input_values(name, encoding))?.into())
        };
        let outputs = self
            .plan
            .run(self.inputs.iter().map(tensor).collect::<TractResult<_>>()?)?;
        let first = outputs
            .first()
            .ok_or_else(|| TractError::msg("the graph has no output"))?;
        let values = |output: &TValue| {
            TractResult::Ok(output.to_plain_array_view()?.iter().copied().collect())
        };
        Ok(Output {
            values: values(first)?,
            middle: outputs.get(1).map(values).transpose()?,
            width: first.shape().last().copied().unwrap_or(1),
        })
    }
}
