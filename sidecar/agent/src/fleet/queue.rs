//! Waiting by priority, in which no priority starves.

use std::collections::VecDeque;

use signalbox_protocol::understand::Priority;

/// What one turn costs each priority, from low to urgent. Each gets 16 turns for one of the
/// priority below it.
const STRIDES: [u64; 4] = [4_096, 256, 16, 1];
/// Each priority keeps this fraction of the places, however many more urgent requests come.
const RESERVED_FRACTION: usize = 16;

/// Stride scheduling: the priority that has spent least goes next.
#[derive(Debug)]
pub struct Queue<T> {
    classes: [VecDeque<T>; 4],
    spent: [u64; 4],
    /// The least that any waiting priority has spent. One that was idle starts from here, with no
    /// credit.
    clock: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            classes: Default::default(),
            spent: [0; 4],
            clock: 0,
        }
    }
}

impl<T> Queue<T> {
    pub fn len(&self) -> usize {
        self.classes.iter().map(VecDeque::len).sum()
    }

    /// Adds `item`. When that makes more than `places`, gives back the newest of the lowest
    /// priority that can spare it.
    pub fn push(&mut self, priority: Priority, item: T, places: usize) -> Option<T> {
        let class = priority as usize;
        if self.classes[class].is_empty() {
            self.spent[class] = self.spent[class].max(self.clock);
        }
        self.classes[class].push_back(item);
        if self.len() <= places {
            return None;
        }
        self.classes
            .iter_mut()
            .find(|waiting| waiting.len() > places / RESERVED_FRACTION)?
            .pop_back()
    }

    /// All that wait, in the order in which they are to be offered the next free slot.
    pub fn in_turn(&self) -> impl Iterator<Item = &T> {
        let mut order = [3, 2, 1, 0];
        order.sort_by_key(|&class| self.spent[class] + STRIDES[class]);
        order.into_iter().flat_map(|class| &self.classes[class])
    }

    /// Takes an item out, and charges its priority a turn if it `is_served`.
    pub fn take(&mut self, is_it: impl Fn(&T) -> bool, is_served: bool) -> Option<T> {
        let (class, position) =
            (0..4).find_map(|class| Some((class, self.classes[class].iter().position(&is_it)?)))?;
        if is_served {
            self.spent[class] += STRIDES[class];
            let waiting = (0..4)
                .filter(|class| !self.classes[*class].is_empty())
                .map(|class| self.spent[class]);
            self.clock = self.clock.max(waiting.min().unwrap_or(0));
        }
        self.classes[class].remove(position)
    }
}

#[cfg(test)]
mod tests;
