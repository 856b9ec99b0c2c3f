//! Lets concurrent cache misses for one key share one call of the tool.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::execution::Execution;

/// The misses in flight on this replica, by cache key.
#[derive(Default)]
pub(super) struct Flights(Arc<Mutex<HashMap<String, Weak<Flight>>>>);

pub(super) struct Flight {
    pub result: OnceCell<Execution>,
    key: String,
    flights: Flights,
}

impl Flights {
    /// The flight under way for `key`, or a new one.
    pub fn join(&self, key: &str) -> Arc<Flight> {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.get(key).and_then(Weak::upgrade) {
            return flight;
        }
        let flight = Arc::new(Flight {
            result: OnceCell::new(),
            key: key.to_owned(),
            flights: Self(self.0.clone()),
        });
        flights.insert(key.to_owned(), Arc::downgrade(&flight));
        flight
    }
}

impl Flight {
    /// Lets later misses start a flight of their own.
    pub fn close(&self) {
        let mut flights = self.flights.0.lock();
        if flights
            .get(&self.key)
            .is_some_and(|listed| std::ptr::eq(listed.as_ptr(), self))
        {
            flights.remove(&self.key);
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.close();
    }
}
