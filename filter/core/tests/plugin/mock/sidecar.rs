//! A mock of the sidecar, which serves a bundle and takes telemetry. Tests answer callouts
//! themselves.

use std::collections::BTreeMap;

use signalbox_protocol::VERSION;
use signalbox_protocol::bundle::{
    CHUNK_PATH, MANIFEST_PATH, Manifest, Offer, Part, PartKind, Seed, digest,
};
use signalbox_protocol::policy::Policy;
use signalbox_protocol::report::{self, Record, Report};
use signalbox_protocol::understand::parts::{Part as _, RewriterPart, RulesPart};

use super::state::{Call, Message, TOKEN};

/// A bundle as it travels.
#[derive(Clone)]
pub struct Package {
    pub offer: Offer,
    pub chunks: BTreeMap<String, Vec<u8>>,
}

impl Package {
    /// A bundle of `policy`, in which any text with the word "refund" has that intent.
    pub fn new(policy: &Policy) -> Self {
        let rules = RulesPart {
            rules: vec![("refund".into(), "refund".into())],
            ..RulesPart::default()
        };
        let policy = postcard::to_stdvec(policy).unwrap();
        let mut manifest = Manifest {
            version: VERSION,
            id: digest(&policy),
            parts: Vec::new(),
        };
        let mut chunks = BTreeMap::new();
        for (kind, content) in [
            (PartKind::Policy, policy),
            (PartKind::Rewriter, RewriterPart::default().encode()),
            (PartKind::Rules, rules.encode()),
        ] {
            manifest.parts.push(Part {
                kind,
                chunks: vec![digest(&content)],
            });
            chunks.insert(digest(&content), content);
        }
        let offer = Offer { since: 0, manifest };
        Self { offer, chunks }
    }

    pub fn to_seed(&self) -> &'static [u8] {
        let chunks = self.chunks.iter();
        let seed = Seed {
            manifest: &serde_json::to_vec(&self.offer.manifest).unwrap(),
            chunks: chunks.map(|(id, chunk)| (&id[..], &chunk[..])).collect(),
        };
        postcard::to_stdvec(&seed).unwrap().leak()
    }
}

#[derive(Default)]
pub struct MockSidecar {
    /// Without one, polls get 503.
    pub package: Option<Package>,
    pub is_hung: bool,
    pub refuses_telemetry: bool,
    pub polls: Vec<Call>,
    pub batches: Vec<Report>,
}

impl MockSidecar {
    pub fn records(&self) -> Vec<&Record> {
        let batches = self.batches.iter();
        batches.flat_map(|batch| &batch.records).collect()
    }

    /// The tokens that telemetry has charged to `tenant`.
    pub fn charged(&self, tenant: &str) -> u64 {
        let batches = self.batches.iter();
        batches
            .filter_map(|batch| batch.settlement.tokens.get(tenant))
            .sum()
    }

    pub(super) fn serve(&mut self, call: &Call) -> Message {
        let authorization = call.request.header("authorization").unwrap();
        assert_eq!(authorization, format!("Bearer {TOKEN}"));
        if call.path() == report::PATH {
            return self.take_batch(call);
        }
        self.polls.push(call.clone());
        let Some(package) = &self.package else {
            return Message::new(503, "");
        };
        if let Some(digest) = call.path().strip_prefix(CHUNK_PATH) {
            return Message::new(200, package.chunks[digest].clone());
        }
        assert_eq!(call.path(), MANIFEST_PATH);
        let etag = format!("\"{}\"", package.offer.manifest.id);
        if call.request.header("if-none-match") == Some(&etag) {
            return Message::new(304, "");
        }
        Message::new(200, serde_json::to_vec(&package.offer).unwrap())
    }

    fn take_batch(&mut self, call: &Call) -> Message {
        if self.refuses_telemetry {
            return Message::new(503, "");
        }
        let batch = postcard::from_bytes(&call.request.body).unwrap();
        self.batches.push(batch);
        Message::new(204, "")
    }
}
