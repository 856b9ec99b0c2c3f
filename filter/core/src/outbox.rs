//! Records and charges that wait to be reported to the sidecar.

use std::collections::BTreeMap;
use std::time::Duration;

use signalbox_protocol::report::{Lease, Record, Release, Report, Settlement};

/// Several seconds of one worker's traffic at full speed, in a few megabytes.
const MAX_RECORDS: usize = 16_384;
const RENEW_EVERY: Duration = Duration::from_secs(1);

/// A bounded queue. While the sidecar is down, records beyond the bound are counted and dropped.
#[derive(Debug, Default)]
pub struct Outbox {
    report: Report,
    held: BTreeMap<u64, Lease>,
    next_renewal: Duration,
}

impl Outbox {
    /// Queues a record, and charges its usage to its tenant if `metered`.
    pub fn push(&mut self, record: Record, metered: bool) {
        if let Some((tenant, usage)) = record.tenant.as_ref().zip(record.usage).filter(|_| metered)
        {
            self.report
                .settlement
                .charge(tenant.clone(), usage.input.saturating_add(usage.output));
        }
        if self.report.records.len() < MAX_RECORDS {
            self.report.records.push(record);
        } else {
            self.report.lost = self.report.lost.saturating_add(1);
        }
    }

    /// Keeps `lease` from expiring until it is released.
    pub fn hold(&mut self, lease: Lease) {
        self.held.insert(lease.id, lease);
    }

    /// Gives a slot back.
    pub fn release(&mut self, release: Release) {
        self.held.remove(&release.lease.id);
        self.report.settlement.release(release);
    }

    /// Names the slots that are still held in the next report, if that is due.
    pub fn renew(&mut self, now: Duration) {
        if now >= self.next_renewal {
            self.next_renewal = now.saturating_add(RENEW_EVERY);
            self.report.held = self.held.values().cloned().collect();
        }
    }

    /// All that waits, if anything does.
    pub fn take(&mut self) -> Option<Report> {
        (self.report != Report::default()).then(|| std::mem::take(&mut self.report))
    }

    /// What is owed, to go with a callout.
    pub fn take_settlement(&mut self) -> Settlement {
        std::mem::take(&mut self.report.settlement)
    }

    /// Takes back what did not reach the sidecar.
    pub fn restore(
        &mut self,
        Report {
            settlement,
            records,
            lost,
            held: _,
        }: Report,
    ) {
        self.report.settlement.absorb(settlement);
        self.report.lost = self.report.lost.saturating_add(lost);
        records
            .into_iter()
            .for_each(|record| self.push(record, false));
    }
}
