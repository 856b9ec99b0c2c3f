//! The linear layer, run by tract's matrix kernels.
//!
//! The layer is handed to the kernel as tract's optimiser would hand it. Linking the optimiser
//! itself, to arrive at this one call, would add megabytes of code that Envoy compiles at every
//! start.

use tract_data::TractError;
use tract_data::internal::{Tensor, TractResult, ensure};
use tract_linalg::mmm::{AsInputValue, FusedSpec, MMMInputFormat, MMMInputValue, MatMatMul};

use super::matrix::Matrix;

#[derive(Debug)]
pub(super) struct Layer {
    kernel: Box<dyn MatMatMul>,
    /// Which of the kernel's pairs of operand formats is used.
    packing: usize,
    weights: Box<dyn MMMInputValue>,
    input_format: Box<dyn MMMInputFormat>,
}

cfg_select! {
    all(target_arch = "wasm32", target_feature = "simd128") => {
        fn pick_kernel(_outputs: usize, _inputs: usize) -> Option<(Box<dyn MatMatMul>, usize)> {
            Some((tract_linalg::wasm::wasm_f32_32x1.mmm(), 0))
        }
    }
    _ => {
        fn pick_kernel(outputs: usize, inputs: usize) -> Option<(Box<dyn MatMatMul>, usize)> {
            use tract_data::prelude::DatumType;
            use tract_linalg::mmm::Query;

            let query = Query::plain(DatumType::F32, Some(outputs), Some(inputs), Some(1));
            let query = Query { allow_extractor: false, ..query };
            let (kernel, packing, _extractor) = tract_linalg::MmmDispatch::native().pick(&query)?;
            Some((kernel, packing))
        }
    }
}

impl Layer {
    /// A layer with one output for each row of `matrix`, which must not be empty.
    pub fn new(matrix: &Matrix) -> TractResult<Self> {
        const NO_KERNEL: &str = "tract has no kernel for this processor";

        let Some((kernel, packing)) = pick_kernel(matrix.rows(), matrix.width()) else {
            return Err(TractError::msg(NO_KERNEL));
        };
        let Some((weight_format, input_format)) = kernel.packings().get(packing).cloned() else {
            return Err(TractError::msg(NO_KERNEL));
        };
        let weights = dequantise(matrix)?;
        Ok(Self {
            weights: weight_format.prepare_one(&weights, 1, 0)?,
            kernel,
            packing,
            input_format,
        })
    }

    pub fn run(&self, input: &[f32]) -> TractResult<Vec<f32>> {
        ensure!(
            input.len() == self.weights.k(),
            "the input does not fit the layer"
        );
        let column = Tensor::from_shape(&[input.len(), 1], input)?;
        let input = self.input_format.prepare_one(&column, 0, 1)?;
        let outputs = self.weights.mn();
        let mut output = Tensor::zero::<f32>(&[outputs, 1])?;
        let product = FusedSpec::AddMatMul {
            a: AsInputValue::Borrowed(&*self.weights),
            b: AsInputValue::Borrowed(&*input),
            packing: self.packing,
        };
        // SAFETY: both operands are packed in this kernel's own formats and share their inner
        // dimension, and `output` is an `f32` tensor of the product's shape, which outlives the
        // call and is not touched during it.
        #[expect(
            unsafe_code,
            reason = "tract's kernels have no safe entry below its graph runtime"
        )]
        unsafe {
            let store = self
                .kernel
                .c_view(Some(0), Some(1))
                .wrap(&mut output.view_mut());
            self.kernel
                .run(outputs, 1, &[product, FusedSpec::Store(store)])?;
        }
        Ok(output.view().as_slice()?.to_vec())
    }
}

fn dequantise(matrix: &Matrix) -> TractResult<Tensor> {
    let mut tensor = Tensor::zero::<f32>(&[matrix.rows(), matrix.width()])?;
    let mut view = tensor.view_mut();
    let rows = view.as_slice_mut()?.chunks_exact_mut(matrix.width());
    for (index, row) in rows.enumerate() {
        matrix.add_row(index, 1.0, row);
    }
    Ok(tensor)
}
