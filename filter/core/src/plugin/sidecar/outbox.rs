//! Records, charges and leases that wait to be sent to the sidecar.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use signalbox_protocol::report::{Lease, Record, Release, Report, Settlement};

/// Several seconds of one worker's traffic at full speed, in a few megabytes.
const MAX_RECORDS: usize = 16_384;
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// A bounded queue. While the sidecar is down, records beyond the bound are counted and dropped.
#[derive(Debug, Default)]
pub struct Outbox {
    batch: Report,
    /// The leases of requests in flight, by id.
    leases: BTreeMap<u64, Lease>,
    next_renewal: Duration,
}

impl Outbox {
    /// Queues the record of a request that has ended.
    pub fn push(&mut self, record: Record) {
        if self.batch.records.len() < MAX_RECORDS {
            self.batch.records.push(record);
        } else {
            self.batch.lost = self.batch.lost.saturating_add(1);
        }
    }

    /// Charges a request's usage to its tenant.
    pub fn charge(&mut self, record: &Record) {
        if let Some(tenant) = &record.tenant
            && let Some(usage) = record.usage
        {
            let tokens = usage.input.saturating_add(usage.output);
            self.batch.settlement.charge(tenant.clone(), tokens);
        }
    }

    /// Keeps `lease` from expiring until it is released.
    pub fn hold(&mut self, lease: Lease) {
        self.leases.insert(lease.id, lease);
    }

    /// Gives a lease back.
    pub fn release(&mut self, release: Release) {
        self.leases.remove(&release.lease.id);
        self.batch.settlement.release(release);
    }

    /// Names the leases that are still held in the next batch, if that is due.
    pub fn renew_leases(&mut self, now: Duration) {
        if now >= self.next_renewal {
            self.next_renewal = now.saturating_add(LEASE_RENEWAL_INTERVAL);
            self.batch.held = self.leases.values().cloned().collect();
        }
    }

    /// All that waits, if anything does.
    pub fn take_batch(&mut self) -> Option<Report> {
        if self.batch == Report::default() {
            return None;
        }
        Some(mem::take(&mut self.batch))
    }

    /// Takes back a batch that did not reach the sidecar. The next renewal names its leases again.
    pub fn restore(&mut self, batch: Report) {
        self.restore_charges(batch.settlement);
        self.batch.lost = self.batch.lost.saturating_add(batch.lost);
        for record in batch.records {
            self.push(record);
        }
    }

    /// What is owed, to go with a callout.
    pub fn take_charges(&mut self) -> Settlement {
        mem::take(&mut self.batch.settlement)
    }

    /// Takes back charges that did not reach the sidecar.
    pub fn restore_charges(&mut self, charges: Settlement) {
        self.batch.settlement.absorb(charges);
    }
}
