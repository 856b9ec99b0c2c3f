//! Linear algebra over rows of vectors. All of it rests on the Cholesky factorisation.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use signalbox_intent::model::matrix::{LANES, quantise};
use signalbox_protocol::understand::parts::Quantised;

const POWER_ITERATIONS: usize = 30;
/// Keeps the power iteration well conditioned, and moves no axis.
const POWER_SHIFT: f32 = 0.5;
const K_MEANS_ITERATIONS: usize = 8;
/// Keeps the factorisation of a singular matrix finite.
const MIN_PIVOT: f64 = 1e-12;
/// A smaller scatter is rounding noise, and is not scaled up.
const MIN_SCATTER: f32 = 1e-9;
/// Few rows say little about their scatter, so whitening shrinks it towards a sphere: by this much,
/// and by [`SHRINKAGE_PER_DIMENSION`] for each dimension that a row has to inform.
const BASE_SHRINKAGE: f32 = 0.3;
const SHRINKAGE_PER_DIMENSION: f32 = 8.0;

/// Columns and their values.
pub type SparseRow = Vec<(usize, f32)>;

/// The matrix `A` for which `Aᵀ (gram + ridge · I) A = I`: the inverse of the transposed Cholesky
/// factor.
fn inverse_root(gram: &Array2<f32>, ridge: f32) -> Array2<f32> {
    let size = gram.nrows();
    let mut lower = Array2::<f64>::zeros((size, size));
    // The inverse is stored transposed, so that every product below runs along a row.
    let mut inverse = Array2::<f64>::zeros((size, size));
    for i in 0..size {
        for j in 0..=i {
            let known = lower.slice(s![i, ..j]).dot(&lower.slice(s![j, ..j]));
            let rest = f64::from(gram[[i, j]]) - known;
            lower[[i, j]] = if i == j {
                (rest + f64::from(ridge)).max(MIN_PIVOT).sqrt()
            } else {
                rest / lower[[j, j]]
            };
        }
        for j in 0..=i {
            let known = lower.slice(s![i, j..i]).dot(&inverse.slice(s![j, j..i]));
            inverse[[j, i]] = (f64::from(i == j) - known) / lower[[i, i]];
        }
    }
    inverse.mapv(|value| value as f32)
}

/// The map from `inputs` to `targets` with the least squared error plus `penalty` times its own
/// squared size.
pub fn ridge(inputs: &Array2<f32>, targets: &Array2<f32>, penalty: f32) -> Array2<f32> {
    let root = inverse_root(&inputs.t().dot(inputs), penalty);
    let correlations = inputs.t().dot(targets);
    root.dot(&root.t().dot(&correlations))
}

/// The rows' second moments, scaled so that the average direction has one.
pub fn scatter(rows: ArrayView2<'_, f32>) -> Array2<f32> {
    let scatter = rows.t().dot(&rows);
    let average = scatter.diag().mean().unwrap_or_default();
    if average > MIN_SCATTER {
        scatter / average
    } else {
        scatter
    }
}

/// An orthonormal basis, as columns, of the `count` directions in which `scatter` is largest.
pub fn principal_axes(scatter: &Array2<f32>, count: usize) -> Array2<f32> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut axes = Array2::from_shape_simple_fn((scatter.nrows(), count), || random.f32() - 0.5);
    for _ in 0..POWER_ITERATIONS {
        axes = scatter.dot(&axes) + &axes * POWER_SHIFT;
        axes = axes.dot(&inverse_root(&axes.t().dot(&axes), 0.0));
    }
    axes
}

/// A text with no known word has a zero row, which says nothing of its class.
fn is_zero(row: ArrayView1<'_, f32>) -> bool {
    row.iter().all(|&value| value == 0.0)
}

/// The positions of each class's rows.
pub fn rows_by_class(labels: &[usize], classes: usize) -> Vec<Vec<usize>> {
    let mut rows = vec![Vec::new(); classes];
    for (row, &label) in labels.iter().enumerate() {
        rows[label].push(row);
    }
    rows
}

fn class_means(rows: &Array2<f32>, labels: &[usize], classes: usize) -> Array2<f32> {
    let mut sums = Array2::zeros((classes, rows.ncols()));
    let mut counts = Array2::<f32>::zeros((classes, 1));
    for (row, &label) in rows.rows().into_iter().zip(labels) {
        if !is_zero(row) {
            sums.row_mut(label).scaled_add(1.0, &row);
            counts[[label, 0]] += 1.0;
        }
    }
    sums / counts.mapv(|count| count.max(1.0))
}

/// For each class, `count` unit vectors that its rows cluster around: spherical k-means.
pub fn prototypes(
    rows: &Array2<f32>,
    labels: &[usize],
    classes: usize,
    count: usize,
) -> Array2<f32> {
    let mut prototypes = Array2::zeros((classes * count, rows.ncols()));
    let by_class = prototypes.axis_chunks_iter_mut(Axis(0), count);
    for (members, mut centres) in rows_by_class(labels, classes).iter().zip(by_class) {
        let rows = rows.select(Axis(0), members);
        let mut clusters: Vec<usize> = (0..members.len()).map(|row| row % count).collect();
        for _ in 0..K_MEANS_ITERATIONS {
            centres.assign(&unit_rows(class_means(&rows, &clusters, count)));
            let cosines = rows.dot(&centres.t());
            clusters = cosines.rows().into_iter().map(argmax).collect();
        }
    }
    prototypes
}

fn argmax(values: ArrayView1<'_, f32>) -> usize {
    (0..values.len())
        .max_by(|&a, &b| values[a].total_cmp(&values[b]))
        .unwrap_or(0)
}

/// A map that shrinks the directions in which rows of one class differ: phrasing, rather than
/// intent.
pub fn whitening(rows: &Array2<f32>, labels: &[usize], classes: usize) -> Array2<f32> {
    let nonzero: Vec<usize> = (0..rows.nrows())
        .filter(|&index| !is_zero(rows.row(index)))
        .collect();
    let means = class_means(rows, labels, classes).select(Axis(0), labels);
    let deviations = (rows - &means).select(Axis(0), &nonzero);
    let row_count = nonzero.len().max(1) as f32;
    let shrinkage = BASE_SHRINKAGE + SHRINKAGE_PER_DIMENSION * rows.ncols() as f32 / row_count;
    inverse_root(&scatter(deviations.view()), shrinkage)
}

/// Scales each row to unit length.
pub fn unit_rows(mut rows: Array2<f32>) -> Array2<f32> {
    for mut row in rows.rows_mut() {
        let length = row.dot(&row).sqrt();
        if length.is_normal() {
            row /= length;
        }
    }
    rows
}

/// The most of `width` columns that vector instructions take whole.
pub fn simd_width(width: usize) -> usize {
    width / LANES * LANES
}

/// The matrix in bytes, cut to its [`simd_width`].
pub fn quantised(matrix: &Array2<f32>) -> Quantised {
    let width = simd_width(matrix.ncols());
    let values: Vec<f32> = matrix.slice(s![.., ..width]).iter().copied().collect();
    quantise(&values, width)
}

/// The product of sparse rows and a matrix.
pub fn sparse_dot(rows: &[&SparseRow], matrix: &Array2<f32>) -> Array2<f32> {
    let mut product = Array2::zeros((rows.len(), matrix.ncols()));
    for (mut sum, &row) in product.rows_mut().into_iter().zip(rows) {
        for &(column, value) in row {
            sum.scaled_add(value, &matrix.row(column));
        }
    }
    product
}
