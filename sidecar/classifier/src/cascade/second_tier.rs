//! The sidecar's tier, which classifies what the filter escalates.

use ndarray::{Array1, Axis};
use signalbox_intent::Model;
use signalbox_intent::distribution::Distribution;
use signalbox_intent::text::Text;
use signalbox_protocol::understand::parts::ByScript;
use signalbox_protocol::understand::{Doubt, Language, Tier, Understanding};

use crate::custom::CustomClassifier;
use crate::error::Result;
use crate::train::{Encoder, EncoderHead};

pub enum SecondModel {
    Encoder {
        encoder: Encoder,
        head: Box<EncoderHead>,
    },
    Custom(Box<CustomClassifier>),
}

pub struct SecondTier {
    /// The model whose output this tier builds on.
    pub filter_model: Model,
    pub model: SecondModel,
    /// Whether this tier beat the filter on held-out examples.
    pub helps: ByScript<bool>,
}

impl SecondTier {
    /// Whether it can read `text`, and is likely to do better than the filter.
    pub fn accepts(&self, text: &str, language: Language) -> bool {
        let can_read = match &self.model {
            SecondModel::Encoder { encoder, .. } => encoder.can_read(text),
            SecondModel::Custom(_) => true,
        };
        can_read && *self.helps.get(language == Language::Zh)
    }

    /// Replaces the filter's decision.
    pub fn classify(&self, escalation: &Doubt, understanding: &mut Understanding) -> Result<()> {
        let context = Distribution::from_scores(&escalation.context);
        let distribution = self
            .predict(&escalation.text, understanding.language)?
            .with_context(&context, understanding.follow_up);
        let threshold = self.filter_model.accept_threshold(&distribution);
        distribution.write_decision(threshold, understanding);
        understanding.tier = Tier::Sidecar;
        Ok(())
    }

    fn predict(&self, text: &str, language: Language) -> Result<Distribution<'_>> {
        let tokenised = Text::new(text.to_owned());
        let span = tokenised.span();
        match &self.model {
            SecondModel::Encoder { encoder, head } => {
                let one_row = Array1::from(encoder.embed(text)?).insert_axis(Axis(0));
                let normalised = head.normalizer.apply(one_row);
                let filter_logits = self.filter_model.score(span).logits;
                let candidates = head.candidates(span, normalised.row(0), &filter_logits);
                let calibration = head.calibration.get(language == Language::Zh);
                let distribution = Distribution::calibrated(&candidates, calibration, |intent| {
                    self.filter_model.intent_name(intent)
                });
                Ok(distribution)
            }
            SecondModel::Custom(classifier) => {
                let filter = self.filter_model.predict(span);
                Ok(classifier.revise(&filter, classifier.logits(text)?))
            }
        }
    }
}
