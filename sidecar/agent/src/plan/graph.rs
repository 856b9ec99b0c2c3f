//! How a plan's steps depend on one another. A step is known by its position in the plan.

use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Debug)]
pub struct Graph {
    /// For each step, those that must succeed first.
    pub dependencies: Vec<BTreeSet<usize>>,
    /// For each step, the longest chain of timeouts from its start to the plan's end.
    pub time_to_end: Vec<Duration>,
}

/// The steps that are on a cycle, or that one depends on.
#[derive(Debug)]
pub struct Cycle {
    pub steps: Vec<usize>,
}

impl Graph {
    pub fn new(dependencies: Vec<BTreeSet<usize>>, timeouts: &[Duration]) -> Result<Self, Cycle> {
        let steps = 0..dependencies.len();
        // From the last steps backwards: a step's time is known once that of all its dependents is.
        let mut time_to_end = vec![None; steps.len()];
        let mut has_progressed = true;
        while has_progressed {
            has_progressed = false;
            for step in steps.clone().rev() {
                if time_to_end[step].is_none()
                    && let Some(after) = time_after(step, &dependencies, &time_to_end)
                {
                    time_to_end[step] = Some(after + timeouts[step]);
                    has_progressed = true;
                }
            }
        }
        let unknown: Vec<_> = steps.filter(|&step| time_to_end[step].is_none()).collect();
        if !unknown.is_empty() {
            return Err(Cycle { steps: unknown });
        }
        Ok(Self {
            dependencies,
            time_to_end: time_to_end.into_iter().flatten().collect(),
        })
    }
}

/// The longest time to the end among the dependents of `step`, if all of theirs are known.
fn time_after(
    step: usize,
    dependencies: &[BTreeSet<usize>],
    time_to_end: &[Option<Duration>],
) -> Option<Duration> {
    let mut longest = Duration::ZERO;
    for (other, its_dependencies) in dependencies.iter().enumerate() {
        if its_dependencies.contains(&step) {
            longest = longest.max(time_to_end[other]?);
        }
    }
    Some(longest)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Cycle, Graph};

    fn graph(dependencies: [&[usize]; 4]) -> Result<Graph, Cycle> {
        let dependencies = dependencies
            .iter()
            .map(|steps| steps.iter().copied().collect());
        Graph::new(
            dependencies.collect(),
            &[1, 2, 4, 8].map(Duration::from_secs),
        )
    }

    #[test]
    fn time_to_the_end_follows_the_longest_chain() {
        let graph = graph([&[1], &[], &[1], &[0]]).unwrap();
        assert_eq!(graph.time_to_end, [9, 11, 4, 8].map(Duration::from_secs));
    }

    #[test]
    fn a_cycle_is_reported_with_the_steps_that_it_depends_on() {
        let cycle = graph([&[], &[0, 2], &[1], &[2]]).unwrap_err();
        assert_eq!(cycle.steps, [0, 1, 2]);
    }
}
