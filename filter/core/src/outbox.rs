//! Records and charges that wait to be reported to the sidecar.

use signalbox_protocol::report::{Record, Report, Settlement};

/// Several seconds of one worker's traffic at full speed, in a few megabytes.
const MAX_RECORDS: usize = 16_384;

/// A bounded queue. While the sidecar is down, records beyond the bound are counted and dropped.
#[derive(Debug, Default)]
pub struct Outbox(Report);

impl Outbox {
    /// Queues a record, and charges its usage to its tenant if `metered`.
    pub fn push(&mut self, record: Record, metered: bool) {
        if let Some((tenant, usage)) = record.tenant.as_ref().zip(record.usage).filter(|_| metered) {
            self.0.settlement.charge(tenant.clone(), usage.input.saturating_add(usage.output));
        }
        if self.0.records.len() < MAX_RECORDS {
            self.0.records.push(record);
        } else {
            self.0.lost = self.0.lost.saturating_add(1);
        }
    }

    /// All that waits, if anything does.
    pub fn take(&mut self) -> Option<Report> {
        (self.0 != Report::default()).then(|| std::mem::take(&mut self.0))
    }

    /// What is owed, to go with a callout.
    pub fn take_settlement(&mut self) -> Settlement {
        std::mem::take(&mut self.0.settlement)
    }

    /// Takes back what did not reach the sidecar.
    pub fn restore(&mut self, Report { settlement, records, lost }: Report) {
        self.0.settlement.absorb(settlement);
        self.0.lost = self.0.lost.saturating_add(lost);
        records.into_iter().for_each(|record| self.push(record, false));
    }
}
