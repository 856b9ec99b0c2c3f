//! L-BFGS. It draws no random numbers and has no learning rate, so replicas agree and nothing needs
//! tuning.

use std::collections::VecDeque;

use ndarray::Array1;

/// How many steps are remembered.
const HISTORY_LEN: usize = 8;
/// The search stops once a step lowers the loss by less than this share.
const TOLERANCE: f64 = 1e-4;
const MAX_HALVINGS: i32 = 20;
/// The share of the decrease that the slope promises which a step must achieve: Armijo's condition.
const SUFFICIENT_DECREASE: f64 = 1e-4;

/// The loss at a point, and its gradient.
pub struct Evaluation {
    pub loss: f64,
    pub gradient: Array1<f32>,
}

/// A step and the change of gradient over it.
struct Curvature {
    step: Array1<f32>,
    change: Array1<f32>,
    /// The dot product of the two.
    product: f32,
}

/// The point that minimises a smooth convex loss, searched for from `point`.
pub fn minimise(
    mut point: Array1<f32>,
    max_steps: usize,
    evaluate: impl Fn(&Array1<f32>) -> Evaluation,
) -> Array1<f32> {
    let mut current = evaluate(&point);
    let mut history = VecDeque::new();
    for _ in 0..max_steps {
        let direction = direction(&current.gradient, &history);
        let Some((next_point, next)) = line_search(&point, &current, &direction, &evaluate) else {
            break;
        };
        let step = &next_point - &point;
        let change = &next.gradient - &current.gradient;
        let product = step.dot(&change);
        let has_stalled =
            !history.is_empty() && current.loss - next.loss <= TOLERANCE * current.loss;
        point = next_point;
        current = next;
        if product <= 0.0 || has_stalled {
            break;
        }
        history.truncate(HISTORY_LEN - 1);
        history.push_front(Curvature {
            step,
            change,
            product,
        });
    }
    point
}

/// Halves a step against `direction` until it lowers the loss enough, and returns where it ends.
fn line_search(
    point: &Array1<f32>,
    current: &Evaluation,
    direction: &Array1<f32>,
    evaluate: impl Fn(&Array1<f32>) -> Evaluation,
) -> Option<(Array1<f32>, Evaluation)> {
    let slope = f64::from(direction.dot(&current.gradient));
    for halvings in 0..MAX_HALVINGS {
        let length = 0.5_f32.powi(halvings);
        let mut next_point = point.clone();
        next_point.scaled_add(-length, direction);
        let next = evaluate(&next_point);
        if next.loss <= current.loss - SUFFICIENT_DECREASE * f64::from(length) * slope {
            return Some((next_point, next));
        }
    }
    None
}

/// The gradient times the inverse Hessian that `history`, newest first, implies: the two-loop
/// recursion.
fn direction(gradient: &Array1<f32>, history: &VecDeque<Curvature>) -> Array1<f32> {
    let mut direction = gradient.clone();
    let mut projections = Vec::new();
    for past in history {
        let projection = past.step.dot(&direction) / past.product;
        direction.scaled_add(-projection, &past.change);
        projections.push(projection);
    }
    direction *= match history.front() {
        Some(newest) => newest.product / newest.change.dot(&newest.change),
        None => gradient.dot(gradient).sqrt().max(f32::MIN_POSITIVE).recip(),
    };
    for (past, projection) in history.iter().zip(projections).rev() {
        let excess = past.change.dot(&direction) / past.product;
        direction.scaled_add(projection - excess, &past.step);
    }
    direction
}
