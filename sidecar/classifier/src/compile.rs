//! Compiles the two sections into bundle parts and the sidecar's tiers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use signalbox_files::unknown_name;
use signalbox_intent::{Model, Rewriter, Rules};
use signalbox_protocol::understand::OTHER;
use signalbox_protocol::understand::parts::{ByScript, Part};

use crate::cache::Cache;
use crate::cascade::{Refiner, SecondModel, SecondTier};
use crate::config::{IntentsConfig, RewriteConfig, Thresholds};
use crate::custom::CustomClassifier;
use crate::error::{Error, Result};
use crate::examples::{self, Example};
use crate::parts;
use crate::train::{self, Encoder, HeldOut, Trained};

const NO_CHINESE: &str = "\
    the encoder does not read Chinese, which is classified by its characters alone; \
    a multilingual `intents.encoder` needs fewer examples";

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
    /// Settings that would serve this project better, though nothing is wrong.
    pub hints: Vec<String>,
    /// The tiers that follow the filter.
    pub refiner: Refiner,
}

/// Compiles both sections, training the classifier unless `cache_dir` holds it. Blocks, for up to a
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
    let rewriter_part = parts::rewriter::build(rewrite, base_dir, &mut files)?.encode();
    let rules_part = parts::rules::build(intents)?.encode();
    let rewriter = Rewriter::load(&rewriter_part)?;
    let rules = Rules::load(&rules_part)?;

    let mut examples = examples::read(intents, &rewriter, base_dir, &mut files)?;
    examples::check::rules(&examples, &rules)?;
    let mut warnings = Vec::new();
    warnings.extend(examples::check::conflicting_labels(&examples));

    let custom = CustomClassifier::open(intents, base_dir)?;
    if let Some(custom) = &custom {
        examples.extend(custom.label_queries(&rewriter, &cache, &mut files)?);
    }
    let names = intent_names(intents, &examples, custom.as_ref())?;
    let mut refiner = Refiner::new(intents, rewrite, names.clone(), &examples);

    let mut hints = Vec::new();
    let mut model_part = None;
    if examples.iter().any(|example| example.intent != OTHER) {
        let encoder = Encoder::open(intents, base_dir)?;
        let mut trained = train::train(examples, encoder.as_ref(), custom.as_ref(), &cache)?;
        warnings.append(&mut trained.warnings);
        if trained.has_unread_chinese {
            hints.push(NO_CHINESE.to_owned());
        }
        set_thresholds(&mut trained, intents);
        model_part = Some(trained.model.encode());
        refiner.set_second_tier(second_tier(trained, encoder, custom)?);
    } else if intents.judge.is_some() || custom.is_some() {
        let cause = "a judge or classifier backs up the filter's model, which needs `examples` or \
                     `classifier.unlabelled`";
        return Err(Error::config("intents/examples", cause));
    }
    Ok(Compiled {
        rewriter: rewriter_part,
        rules: rules_part,
        model: model_part,
        intents: names,
        files,
        warnings,
        hints,
        refiner,
    })
}

/// Every intent that a message can have, in order of name. The config may refer to no other.
fn intent_names(
    config: &IntentsConfig,
    examples: &[Example],
    custom: Option<&CustomClassifier>,
) -> Result<Vec<String>> {
    let mut names = BTreeSet::from([OTHER]);
    names.extend(examples.iter().map(|example| example.intent.as_str()));
    for (label, _) in config.rules.iter() {
        names.insert(config.intent_of(label));
    }
    if let Some(custom) = custom {
        names.extend(custom.intents());
    }
    examples::check::names(&names)?;

    check_references("intents/overrides", config.overrides.keys(), &names)?;
    if let Some(judge) = &config.judge {
        let described = judge.descriptions.keys();
        check_references("intents/judge/descriptions", described, &names)?;
    }
    Ok(names.into_iter().map(str::to_owned).collect())
}

fn check_references<'a>(
    pointer: &str,
    references: impl Iterator<Item = &'a String>,
    names: &BTreeSet<&str>,
) -> Result<()> {
    for name in references {
        if !names.contains(name.as_str()) {
            let cause = unknown_name("intent", name, names);
            return Err(Error::config(format!("{pointer}/{name}"), cause));
        }
    }
    Ok(())
}

/// Thresholds are set after the cache, so that changing one trains nothing again.
fn set_thresholds(trained: &mut Trained, config: &IntentsConfig) {
    for intent in &mut trained.model.intents {
        let thresholds = config.thresholds_of(&intent.name);
        intent.accept = thresholds.accept;
        intent.escalate = ByScript::from_fn(|chinese| {
            escalation_threshold(config, &thresholds, trained.held_out.get(chinese))
        });
    }
}

/// The confidence under which some later tier wants a message.
fn escalation_threshold(config: &IntentsConfig, own: &Thresholds, held_out: &HeldOut) -> f32 {
    let for_judge = match config.judge {
        Some(_) => own.judge_below(),
        None => 0.0,
    };
    if !held_out.sidecar_helps {
        return for_judge;
    }
    let for_sidecar = own
        .escalate
        .unwrap_or_else(|| held_out.threshold(config.sidecar_share));
    for_sidecar.max(for_judge)
}

/// The user's classifier if there is one, and else the encoder if there is one.
fn second_tier(
    trained: Trained,
    encoder: Option<Encoder>,
    custom: Option<CustomClassifier>,
) -> Result<Option<SecondTier>> {
    let filter_model = Model::new(trained.model)?;
    let model = if let Some(custom) = custom {
        SecondModel::Custom(Box::new(custom))
    } else if let Some((encoder, head)) = encoder.zip(trained.encoder_head) {
        SecondModel::Encoder {
            encoder,
            head: Box::new(head),
        }
    } else {
        return Ok(None);
    };
    Ok(Some(SecondTier {
        filter_model,
        model,
        helps: ByScript::from_fn(|chinese| trained.held_out.get(chinese).sidecar_helps),
    }))
}
