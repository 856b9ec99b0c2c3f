//! The response headers that tell the client what was decided.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use signalbox_protocol::headers;

use super::Exchange;
use super::edits::header_value;

const ESCAPED_IN_A_LIST: &AsciiSet = &CONTROLS.add(b',').add(b'%').add(b' ');

impl Exchange {
    pub(crate) fn client_headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let record = &self.record;
        let intent = record.intent.as_ref().map(|(intent, ..)| intent.clone());
        let tier = record.intent.as_ref().map(|(_, tier, _)| tier.as_str());
        let sources = record
            .sources
            .iter()
            .map(|id| utf8_percent_encode(id, ESCAPED_IN_A_LIST).to_string());
        let dropped = record.trimmed.map(|trimmed| trimmed.messages.to_string());
        let skipped = record.degraded.iter().map(|step| step.as_str().to_owned());
        let headers = [
            (headers::INTENT, intent),
            (headers::TIER, tier.map(str::to_owned)),
            (headers::KB_VERSION, record.kb_version.clone()),
            (headers::SOURCES, comma_separated(sources)),
            (headers::TRIMMED, dropped),
            (headers::DEGRADED, comma_separated(skipped)),
        ];
        headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, header_value(value?))))
    }
}

/// `None` when there are no items.
fn comma_separated(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<String> = items.collect();
    (!items.is_empty()).then(|| items.join(","))
}
