//! The `intents:` and `rewrite:` sections: compiles them into bundle parts, and runs the tiers that
//! follow the filter.

mod cache;
mod config;
pub mod eval;
mod examples;
mod fit;
mod parts;
mod refiner;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use signalbox_files::{FileError, unknown_name};
use signalbox_inference::Embedder;
use signalbox_inference::ModelSource;
use signalbox_intent::{LoadError, Model, Rewriter, Rules};
use signalbox_protocol::understand::OTHER;
use signalbox_protocol::understand::parts::{ByScript, Part};

use self::cache::Cache;
pub use self::config::{IntentsConfig, RewriteConfig};
use self::fit::{Encoder, Fitted};
pub use self::refiner::{Ask, AskError, Prompt, Refiner};
use self::refiner::{OwnClassifier, SecondOpinion, SecondTier};

/// Why the two sections could not be compiled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A value in the config is wrong.
    #[error("{}: {cause}", pointer.replace('/', "."))]
    Config {
        /// Where the value is, such as `intents/rules/refund`.
        pointer: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A file that the config names is wrong.
    #[error(transparent)]
    File(#[from] FileError),
    /// The encoder or the classifier failed.
    #[error(transparent)]
    Model(#[from] signalbox_inference::Error),
    /// A part that was just built does not load.
    #[error(transparent)]
    Part(#[from] LoadError),
}

impl Error {
    fn config(pointer: impl Into<String>, cause: impl ToString) -> Self {
        Self::Config {
            pointer: pointer.into(),
            cause: cause.to_string(),
        }
    }
}

/// A result with this module's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The compiled sections.
#[derive(Debug)]
pub struct Compiled {
    /// The part that [`Rewriter::load`] takes.
    pub rewriter: Vec<u8>,
    /// The part that [`Rules::load`] takes.
    pub rules: Vec<u8>,
    /// The part that [`Model::load`] takes, if there are examples.
    pub model: Option<Vec<u8>>,
    /// Every intent that a message can have, `other` included, in order of name.
    pub intents: Vec<String>,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// What works but should be looked at.
    pub warnings: Vec<String>,
    /// The tiers that follow the filter.
    pub refiner: Refiner,
}

/// Compiles both sections, fitting the classifier unless `cache_dir` holds it. Blocks, for up to a
/// few minutes.
pub fn compile(
    intents: &IntentsConfig,
    rewrite: &RewriteConfig,
    base_dir: &Path,
    cache_dir: &Path,
) -> Result<Compiled> {
    intents.check()?;
    let cache = Cache::new(cache_dir);
    let mut files = Vec::new();
    let rewriter_part = parts::rewriter(rewrite, base_dir, &mut files)?.encode();
    let rules_part = parts::rules(intents)?.encode();
    let (rewriter, rules) = (Rewriter::load(&rewriter_part)?, Rules::load(&rules_part)?);

    let mut examples = examples::read(intents, &rewriter, base_dir, &mut files)?;
    examples::check_rules(&examples, &rules)?;
    let mut warnings = examples::conflicts(&examples);
    let classifier = intents
        .classifier
        .as_ref()
        .map(|it| OwnClassifier::open(it, intents, base_dir))
        .transpose()?;
    if let Some(classifier) = &classifier {
        examples.extend(classifier.teach(&rewriter, &cache, &mut files)?);
    }
    let names = intent_names(intents, &examples, classifier.as_ref())?;

    let mut refiner = Refiner::new(intents, rewrite, &names, &examples);
    let mut model = None;
    if examples.iter().any(|example| example.intent != OTHER) {
        let encoder = open_encoder(intents, base_dir)?;
        let mut fitted = fit::fit(examples, encoder.as_ref(), classifier.as_ref(), &cache)?;
        warnings.append(&mut fitted.warnings);
        set_thresholds(&mut fitted, intents);
        model = Some(fitted.model.encode());
        let opinion = match (classifier, encoder.zip(fitted.encoder_head)) {
            (Some(classifier), _) => Some(SecondOpinion::Classifier(Box::new(classifier))),
            (None, encoder) => {
                encoder.map(|(encoder, head)| SecondOpinion::Encoder(encoder.model, Box::new(head)))
            }
        };
        let helps = ByScript::from_fn(|chinese| fitted.held_out.get(chinese).sidecar_helps);
        let small = Model::new(fitted.model)?;
        refiner.second_tier = opinion.map(|opinion| SecondTier {
            model: small,
            opinion,
            helps,
        });
    } else if intents.judge.is_some() || classifier.is_some() {
        let cause = "a judge or classifier backs up the filter's model, which needs `examples` or `classifier.unlabelled`";
        return Err(Error::config("intents/examples", cause));
    }
    Ok(Compiled {
        rewriter: rewriter_part,
        rules: rules_part,
        model,
        intents: names,
        files,
        warnings,
        refiner,
    })
}

fn intent_names(
    config: &IntentsConfig,
    examples: &[examples::Example],
    classifier: Option<&OwnClassifier>,
) -> Result<Vec<String>> {
    let mut names: BTreeSet<&str> = examples
        .iter()
        .map(|example| example.intent.as_str())
        .collect();
    names.extend(
        config
            .rules
            .iter()
            .map(|(intent, _)| config.intent_of(intent))
            .chain([OTHER]),
    );
    names.extend(classifier.into_iter().flat_map(OwnClassifier::intents));
    examples::check_names(&names)?;
    let overridden = config.overrides.keys().map(|name| ("overrides", name));
    let described = config
        .judge
        .iter()
        .flat_map(|it| it.descriptions.keys())
        .map(|name| ("judge/descriptions", name));
    match overridden
        .chain(described)
        .find(|(_, name)| !names.contains(name.as_str()))
    {
        Some((key, name)) => Err(Error::config(
            format!("intents/{key}/{name}"),
            unknown_name("intent", name, &names),
        )),
        None => Ok(names.into_iter().map(str::to_owned).collect()),
    }
}

fn open_encoder(config: &IntentsConfig, base_dir: &Path) -> Result<Option<Encoder>> {
    if config.encoder.0.url.is_some() {
        let cause =
            "the encoder must be a local model: its vocabulary is distilled into the filter";
        return Err(Error::config("intents/encoder/url", cause));
    }
    if config.encoder.0.model == config::NO_ENCODER {
        return Ok(None);
    }
    let model = Embedder::open_with_middle_layer(&config.encoder, base_dir)?;
    let tokenizer =
        ModelSource::locate(&config.encoder.0.model, base_dir)?.file("tokenizer.json")?;
    Ok(Some(Encoder { model, tokenizer }))
}

/// Thresholds are set after the cache, so that changing one fits nothing again.
fn set_thresholds(fitted: &mut Fitted, config: &IntentsConfig) {
    for intent in &mut fitted.model.intents {
        let thresholds = config.thresholds_of(&intent.name);
        intent.accept = thresholds.accept;
        intent.escalate = ByScript::from_fn(|chinese| {
            let held_out = fitted.held_out.get(chinese);
            let for_sidecar = thresholds
                .escalate
                .unwrap_or_else(|| held_out.threshold(config.sidecar_share));
            let for_judge = if config.judge.is_some() {
                thresholds.judge_below()
            } else {
                0.0
            };
            if held_out.sidecar_helps {
                for_sidecar.max(for_judge)
            } else {
                for_judge
            }
        });
    }
}
