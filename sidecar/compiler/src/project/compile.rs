//! The slow half of reading a config: tokenizers, the classifier and the bundle.

use std::path::PathBuf;

use signalbox_classifier::{Compiled as Classifier, Error as ClassifierError, Refiner};
use signalbox_files::{FileError, cache_dir};
use signalbox_protocol::bundle::PartKind;
use signalbox_protocol::policy::Policy;

use super::Project;
use crate::error::{ConfigError, resolve};
use crate::lower::BUILTIN_ORIGIN;
use crate::package::Package;
use crate::tokenizer;

/// What compiling a [`Project`] yields.
pub struct Compiled {
    /// The bundle.
    pub package: Package,
    /// The classifier tiers that follow the filter.
    pub refiner: Refiner,
    /// What works but should be looked at.
    pub warnings: Vec<String>,
    /// Settings that would serve this project better, though nothing is wrong.
    pub hints: Vec<String>,
    /// The files and folders whose change calls for compiling again.
    pub inputs: Vec<PathBuf>,
}

impl Project {
    /// Fetches tokenizers, fits the classifier and packs the bundle. Blocks, for minutes when
    /// nothing is cached.
    pub fn compile(&self) -> Result<Compiled, FileError> {
        let mut inputs = vec![self.file.path().to_owned()];
        inputs.extend_from_slice(self.tools.watched());
        let mut warnings = self.tools.warnings();

        let mut tokenizer_parts = Vec::new();
        for name in &self.tokenizers {
            let part = self.compile_tokenizer(name, &mut warnings)?;
            tokenizer_parts.push((PartKind::Tokenizer, part));
            inputs.push(self.dir.join(name));
        }

        let classifier = self.compile_classifier()?;
        self.check_classifier_names(&classifier)
            .map_err(|error| error.in_file(&self.file))?;
        warnings.extend(self.unreachable_route_warning());
        warnings.extend(classifier.warnings);
        inputs.extend(classifier.files);

        let mut parts = vec![
            (PartKind::Policy, self.encode_policy(&classifier.refiner)?),
            (PartKind::Rewriter, classifier.rewriter),
            (PartKind::Rules, classifier.rules),
        ];
        if let Some(model) = classifier.model {
            parts.push((PartKind::Model, model));
        }
        parts.extend(tokenizer_parts);
        Ok(Compiled {
            package: Package::new(parts),
            refiner: classifier.refiner,
            warnings,
            hints: classifier.hints,
            inputs,
        })
    }

    /// An error points at the first upstream that names the tokenizer.
    fn compile_tokenizer(
        &self,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<u8>, FileError> {
        tokenizer::vocabulary(name, &self.dir, warnings).map_err(|error| {
            let upstream = self
                .config
                .upstreams
                .iter()
                .find(|(_, config)| config.tokenizer.as_deref() == Some(name))
                .map_or_default(|(upstream, _)| upstream.as_str());
            self.file
                .error_at(&format!("upstreams/{upstream}/tokenizer"), error)
        })
    }

    fn compile_classifier(&self) -> Result<Classifier, FileError> {
        let config = &self.config;
        let classifier = signalbox_classifier::compile(
            &config.intents,
            &config.rewrite,
            &self.dir,
            &cache_dir(),
        );
        classifier.map_err(|error| match error {
            ClassifierError::Config { pointer, cause } => self.file.error_at(&pointer, cause),
            ClassifierError::File(error) => error,
            other => self.file.error_at("intents", other),
        })
    }

    /// Checks the names that are known only once the examples have been read.
    fn check_classifier_names(&self, classifier: &Classifier) -> Result<(), ConfigError> {
        for (position, route) in self.config.routes.iter().enumerate() {
            let pointer = format!("routes/{position}/intent");
            for intent in &route.intent.0 {
                resolve(&pointer, "intent", intent, &classifier.intents)?;
            }
        }
        for (pointer, name) in classifier.refiner.upstreams() {
            let position = resolve(pointer, "upstream", name, self.config.upstreams.keys())?;
            let address = self.policy.upstreams[position].address.as_ref();
            if address.is_none_or(|address| address.origin == BUILTIN_ORIGIN) {
                let cause =
                    format!("the sidecar calls `{name}` itself, so that upstream needs a URL");
                return Err(ConfigError::new(pointer, cause));
            }
        }
        Ok(())
    }

    fn unreachable_route_warning(&self) -> Option<String> {
        let next = self.catch_all_route()? + 1;
        if next >= self.policy.routes.len() {
            return None;
        }
        let cause = "this route is never reached, because the one before it has no conditions";
        let warning = self.file.error_at(&format!("routes/{next}"), cause);
        Some(warning.to_string())
    }

    /// The policy as the bundle holds it, with the time that the later classifier tiers may take.
    fn encode_policy(&self, refiner: &Refiner) -> Result<Vec<u8>, FileError> {
        let policy = Policy {
            refinement_ms: refiner.longest_wait().as_millis() as u64,
            ..self.policy.clone()
        };
        postcard::to_stdvec(&policy).map_err(|error| FileError::new(self.file.path(), error))
    }
}
