//! A descriptor's `process:` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Descriptor;
use super::error::{DescriptorError, ensure};
use super::template::{Located, Template};

const INTERPRETERS: [&str; 9] = [
    "sh", "bash", "dash", "zsh", "python", "perl", "ruby", "node", "php",
];

/// The program gets all arguments as JSON on standard input, and answers in JSON or text on
/// standard output.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Process {
    /// The program and its arguments. It runs in the descriptor's folder.
    pub command: Vec<Template>,
    /// Its whole environment, apart from `PATH`.
    #[serde(default)]
    pub env: BTreeMap<String, Template>,
}

impl Process {
    pub(super) fn templates(&self) -> Vec<Located<'_>> {
        let mut templates = Vec::new();
        for (index, word) in self.command.iter().enumerate() {
            templates.push(Located::new(format!("process/command/{index}"), word));
        }
        templates.extend(Located::in_map("process/env", &self.env));
        templates
    }

    pub(super) fn check(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        let pointer = "process/command";
        let has_program = self
            .command
            .first()
            .is_some_and(|program| program.is_literal() && !program.prefix().is_empty());
        ensure(
            has_program,
            pointer,
            "the command must start with a program, and no placeholder may name it",
        )?;
        // Leaving out a positional word would shift the others into its place.
        let positional = self.command.iter().filter(|word| !is_option(word));
        for name in positional.flat_map(Template::arguments) {
            let cause = format!("`{name}` is optional, so write it as `--option={{{name}}}`");
            ensure(descriptor.requires(name), pointer, cause)?;
        }
        ensure(
            !self.runs_an_argument(),
            pointer,
            "an argument would be run as code; pass it after the script",
        )
    }

    /// Whether an interpreter's script, or the script's name, has a placeholder in it.
    fn runs_an_argument(&self) -> bool {
        let Some(interpreter) = self.command.iter().position(is_interpreter) else {
            return false;
        };
        let script = self.command[interpreter + 1..]
            .iter()
            .find(|word| !word.is_literal() || !is_option(word));
        script.is_some_and(|script| !script.is_literal())
    }
}

/// Whether the descriptor itself starts this word of a command with a dash.
pub(crate) fn is_option(word: &Template) -> bool {
    word.prefix().starts_with('-')
}

fn is_interpreter(word: &Template) -> bool {
    let program = word.prefix().rsplit('/').next().unwrap_or_default();
    let without_version = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    INTERPRETERS.contains(&without_version)
}
