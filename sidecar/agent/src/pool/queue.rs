//! Waiting by priority, in which no priority starves.

use std::collections::VecDeque;

use signalbox_protocol::understand::Priority;

const PRIORITIES: usize = 4;
/// What one turn costs each priority, from low to urgent. Each gets 16 turns for one of the
/// priority below it.
const STRIDES: [u64; PRIORITIES] = [4_096, 256, 16, 1];
/// Each priority keeps this fraction of the capacity, however many more urgent requests come.
const RESERVED_FRACTION: usize = 16;

/// Why an item leaves the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// It has had its turn, for which its priority is charged.
    Served,
    Cancelled,
}

/// Stride scheduling: the priority that has spent least goes next.
#[derive(Debug)]
pub struct Queue<T> {
    /// The items of each priority, oldest first.
    classes: [VecDeque<T>; PRIORITIES],
    spent: [u64; PRIORITIES],
    /// The least that any waiting priority has spent. One that was idle starts from here, with no
    /// credit.
    virtual_time: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            classes: Default::default(),
            spent: [0; PRIORITIES],
            virtual_time: 0,
        }
    }
}

impl<T> Queue<T> {
    pub fn len(&self) -> usize {
        self.classes.iter().map(VecDeque::len).sum()
    }

    /// Adds `item`. When that makes more than `capacity`, gives back the newest of the lowest
    /// priority that can spare it.
    pub fn push(&mut self, priority: Priority, item: T, capacity: usize) -> Option<T> {
        let class = priority as usize;
        if self.classes[class].is_empty() {
            self.spent[class] = self.spent[class].max(self.virtual_time);
        }
        self.classes[class].push_back(item);
        if self.len() <= capacity {
            return None;
        }
        let reserved = capacity / RESERVED_FRACTION;
        let lowest = self
            .classes
            .iter_mut()
            .find(|items| items.len() > reserved)?;
        lowest.pop_back()
    }

    /// All that wait, in the order in which they are to be offered the next permit.
    pub fn in_serving_order(&self) -> impl Iterator<Item = &T> {
        // The sort is stable, so a tie goes to the more urgent class.
        let mut order = [3, 2, 1, 0];
        order.sort_by_key(|&class| self.spent[class] + STRIDES[class]);
        order.into_iter().flat_map(|class| &self.classes[class])
    }

    /// Takes out the first item that `is_wanted`.
    pub fn remove(&mut self, is_wanted: impl Fn(&T) -> bool, departure: Departure) -> Option<T> {
        for class in 0..PRIORITIES {
            if let Some(position) = self.classes[class].iter().position(&is_wanted) {
                if departure == Departure::Served {
                    self.charge_turn(class);
                }
                return self.classes[class].remove(position);
            }
        }
        None
    }

    fn charge_turn(&mut self, served: usize) {
        self.spent[served] += STRIDES[served];
        let least_spent = (0..PRIORITIES)
            .filter(|&class| !self.classes[class].is_empty())
            .map(|class| self.spent[class])
            .min();
        self.virtual_time = self.virtual_time.max(least_spent.unwrap_or(0));
    }
}

#[cfg(test)]
mod tests;
