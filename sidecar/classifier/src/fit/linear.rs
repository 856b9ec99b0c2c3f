//! Linear algebra over rows of vectors. All of it rests on one factorisation.

use ndarray::{Array2, ArrayView2, Axis, s};
use signalbox_intent::model::matrix::{LANES, quantise};
use signalbox_protocol::understand::parts::Quantised;

const POWER_STEPS: usize = 30;
const CLUSTERING_STEPS: usize = 8;

/// The matrix `A` for which `Aᵀ (gram + ridge · I) A = I`: the inverse of the transposed Cholesky
/// factor.
fn inverse_root(gram: &Array2<f32>, ridge: f32) -> Array2<f32> {
    let size = gram.nrows();
    let mut lower = Array2::<f64>::zeros((size, size));
    // Stored transposed, so that every product below runs along a row.
    let mut inverse = Array2::<f64>::zeros((size, size));
    for i in 0..size {
        for j in 0..=i {
            let rest =
                f64::from(gram[[i, j]]) - lower.slice(s![i, ..j]).dot(&lower.slice(s![j, ..j]));
            lower[[i, j]] = if i == j {
                (rest + f64::from(ridge)).max(1e-12).sqrt()
            } else {
                rest / lower[[j, j]]
            };
        }
        for j in 0..=i {
            let rest =
                f64::from(i == j) - lower.slice(s![i, j..i]).dot(&inverse.slice(s![j, j..i]));
            inverse[[j, i]] = rest / lower[[i, i]];
        }
    }
    inverse.mapv(|value| value as f32)
}

/// The map from `inputs` to `targets` with the least squared error plus `penalty` times its own
/// squared size.
pub fn ridge(inputs: &Array2<f32>, targets: &Array2<f32>, penalty: f32) -> Array2<f32> {
    let root = inverse_root(&inputs.t().dot(inputs), penalty);
    root.dot(&root.t().dot(&inputs.t().dot(targets)))
}

/// The rows' second moments, scaled so that the average direction has one.
pub fn scatter(rows: ArrayView2<'_, f32>) -> Array2<f32> {
    let scatter = rows.t().dot(&rows);
    let average = scatter.diag().mean().unwrap_or_default();
    if average > 1e-9 {
        scatter / average
    } else {
        scatter
    }
}

/// An orthonormal basis, as columns, of the `count` directions in which `scatter` is largest.
pub fn principal_axes(scatter: &Array2<f32>, count: usize) -> Array2<f32> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut axes = Array2::from_shape_simple_fn((scatter.nrows(), count), || random.f32() - 0.5);
    for _ in 0..POWER_STEPS {
        // The shift keeps the product well conditioned, and moves no axis.
        axes = scatter.dot(&axes) + &axes * 0.5;
        axes = axes.dot(&inverse_root(&axes.t().dot(&axes), 0.0));
    }
    axes
}

/// The mean of each class's rows.
fn class_means(rows: &Array2<f32>, labels: &[usize], classes: usize) -> Array2<f32> {
    let mut sums = Array2::zeros((classes, rows.ncols()));
    let mut counts = Array2::<f32>::zeros((classes, 1));
    for (row, &label) in rows
        .rows()
        .into_iter()
        .zip(labels)
        .filter(|(row, _)| row.iter().any(|&it| it != 0.0))
    {
        sums.row_mut(label).scaled_add(1.0, &row);
        counts[[label, 0]] += 1.0;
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
    let mut members = vec![Vec::new(); classes];
    labels
        .iter()
        .enumerate()
        .for_each(|(row, &label)| members[label].push(row));
    let mut prototypes = Array2::zeros((classes * count, rows.ncols()));
    for (members, mut place) in members
        .iter()
        .zip(prototypes.axis_chunks_iter_mut(Axis(0), count))
    {
        let rows = rows.select(Axis(0), members);
        let mut clusters: Vec<usize> = (0..members.len()).map(|row| row % count).collect();
        for _ in 0..CLUSTERING_STEPS {
            place.assign(&unit_rows(class_means(&rows, &clusters, count)));
            for (cluster, cosines) in clusters.iter_mut().zip(rows.dot(&place.t()).rows()) {
                *cluster = (0..count)
                    .max_by(|&a, &b| cosines[a].total_cmp(&cosines[b]))
                    .unwrap_or(0);
            }
        }
    }
    prototypes
}

/// A map that shrinks the directions in which rows of one class differ: phrasing, rather than
/// intent.
pub fn whitening(rows: &Array2<f32>, labels: &[usize], classes: usize) -> Array2<f32> {
    let filled: Vec<usize> = (0..rows.nrows())
        .filter(|&at| rows.row(at).iter().any(|&it| it != 0.0))
        .collect();
    let deviations = (rows - &class_means(rows, labels, classes).select(Axis(0), labels))
        .select(Axis(0), &filled);
    // Few rows say little about the scatter, so it is blended with a sphere, the more so the fewer
    // they are.
    let sphere = 0.3 + 8.0 * rows.ncols() as f32 / filled.len().max(1) as f32;
    inverse_root(&scatter(deviations.view()), sphere)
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

/// The matrix in bytes, cut to a width that vector instructions take whole.
pub fn quantised(matrix: &Array2<f32>) -> Quantised {
    let width = matrix.ncols() / LANES * LANES;
    quantise(
        &Vec::from_iter(matrix.slice(s![.., ..width]).iter().copied()),
        width,
    )
}

/// A sparse row: columns and their values.
pub type Bag = Vec<(usize, f32)>;

/// The product of sparse rows and a matrix.
pub fn pool<'a>(
    bags: impl ExactSizeIterator<Item = &'a Bag>,
    vectors: &Array2<f32>,
) -> Array2<f32> {
    let mut pooled = Array2::zeros((bags.len(), vectors.ncols()));
    for (mut sum, bag) in pooled.rows_mut().into_iter().zip(bags) {
        bag.iter()
            .for_each(|&(row, weight)| sum.scaled_add(weight, &vectors.row(row)));
    }
    pooled
}
