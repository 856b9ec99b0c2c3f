//! L-BFGS. It draws no random numbers and has no learning rate, so replicas agree and nothing needs
//! tuning.

use std::collections::VecDeque;

use ndarray::Array1;

const MEMORY: usize = 8;
/// Fitting stops once a step lowers the loss by less than this share.
const TOLERANCE: f64 = 1e-4;

/// The point that minimises a smooth convex loss. `evaluate` returns the loss and its gradient.
pub fn minimise(
    mut point: Array1<f32>,
    most_steps: usize,
    evaluate: impl Fn(&Array1<f32>) -> (f64, Array1<f32>),
) -> Array1<f32> {
    let (mut loss, mut gradient) = evaluate(&point);
    let mut history: VecDeque<Curvature> = VecDeque::new();
    for _ in 0..most_steps {
        let direction = direction(&gradient, &history);
        let slope = f64::from(direction.dot(&gradient));
        let mut lengths = (0..20).map(|halvings| 0.5_f32.powi(halvings));
        let Some((next, next_loss, next_gradient)) = lengths.find_map(|length| {
            let mut next = point.clone();
            next.scaled_add(-length, &direction);
            let (next_loss, next_gradient) = evaluate(&next);
            (next_loss <= loss - 1e-4 * f64::from(length) * slope).then_some((
                next,
                next_loss,
                next_gradient,
            ))
        }) else {
            break;
        };
        let (step, change) = (&next - &point, &next_gradient - &gradient);
        let product = step.dot(&change);
        let has_converged =
            product <= 0.0 || (!history.is_empty() && loss - next_loss <= TOLERANCE * loss);
        (point, loss, gradient) = (next, next_loss, next_gradient);
        if has_converged {
            break;
        }
        history.truncate(MEMORY - 1);
        history.push_front(Curvature {
            step,
            change,
            product,
        });
    }
    point
}

/// A step and the change of gradient over it.
struct Curvature {
    step: Array1<f32>,
    change: Array1<f32>,
    product: f32,
}

/// The gradient times the inverse Hessian that `history`, newest first, implies.
fn direction(gradient: &Array1<f32>, history: &VecDeque<Curvature>) -> Array1<f32> {
    let mut direction = gradient.clone();
    let mut projections = Vec::new();
    for it in history {
        let projection = it.step.dot(&direction) / it.product;
        direction.scaled_add(-projection, &it.change);
        projections.push(projection);
    }
    let first_scale = || gradient.dot(gradient).sqrt().max(f32::MIN_POSITIVE).recip();
    direction *= history
        .front()
        .map_or_else(first_scale, |it| it.product / it.change.dot(&it.change));
    for (it, projection) in history.iter().zip(projections).rev() {
        let excess = it.change.dot(&direction) / it.product;
        direction.scaled_add(projection - excess, &it.step);
    }
    direction
}
