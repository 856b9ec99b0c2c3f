//! Describes what is wrong with an argument, so that a model can correct it.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::json::{as_text, size_within};
use crate::status::Status;

pub(super) const MAX_PROBLEMS: usize = 8;
/// A longer value is quoted only in part.
const MAX_QUOTED_BYTES: usize = 120;

/// One mistake in the arguments.
#[derive(Serialize)]
pub(crate) struct Problem {
    argument: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    sent: Option<Value>,
    expected: String,
    fix: String,
}

impl Problem {
    pub fn wrong(argument: &str, sent: &Value, expected: impl Into<String>) -> Self {
        let fix = format!("Send `{argument}` as expected; values are never converted.");
        Self {
            argument: argument.into(),
            sent: Some(quoted(sent)),
            expected: expected.into(),
            fix,
        }
    }

    pub(super) fn missing(argument: String, schema: &Value) -> Self {
        let mut expected = match schema["type"].as_str() {
            Some(kind) => format!("a value of type {kind}"),
            None => "a value".to_owned(),
        };
        if let Some(description) = schema["description"].as_str() {
            expected = format!("{expected} ({description})");
        }
        let fix = format!("Add `{argument}`. If you do not know it, ask the user.");
        Self {
            argument,
            sent: None,
            expected,
            fix,
        }
    }

    pub(super) fn unexpected(mut argument: String, sent: Option<&Value>, known: &[&str]) -> Self {
        argument.truncate(argument.floor_char_boundary(MAX_QUOTED_BYTES));
        let known = known.join(", ");
        let expected = if known.is_empty() {
            "no such argument".into()
        } else {
            format!("only {known}")
        };
        let fix = format!("Leave out `{argument}`.");
        Self {
            argument,
            sent: sent.map(quoted),
            expected,
            fix,
        }
    }

    fn message(&self) -> String {
        let sent = self
            .sent
            .as_ref()
            .map_or("missing".into(), Value::to_string);
        format!("`{}` is {sent}; expected {}.", self.argument, self.expected)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        invalid_arguments(&[problem])
    }
}

/// A failure that states the first problem, and lists all of them in its details.
pub(super) fn invalid_arguments(problems: &[Problem]) -> Failure {
    let message = problems.first().map_or_default(Problem::message);
    Failure::not_sent(Status::InvalidArguments, message).with_details(json!(problems))
}

/// What the schema expected, in words.
pub(super) fn expectation(error: &ValidationError<'_>) -> String {
    match error.kind() {
        Kind::Type {
            kind: TypeKind::Single(kind),
        } => format!("a value of type {kind}"),
        Kind::Type {
            kind: TypeKind::Multiple(kinds),
        } => {
            let kinds: Vec<String> = kinds.iter().map(|kind| kind.to_string()).collect();
            format!("a value of type {}", kinds.join(" or "))
        }
        Kind::Enum { options } => format!("one of {options}"),
        Kind::Constant { expected_value } => format!("exactly {expected_value}"),
        Kind::Minimum { limit } => format!("at least {limit}"),
        Kind::Maximum { limit } => format!("at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("more than {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("less than {limit}"),
        Kind::MinLength { limit } => format!("at least {limit} characters"),
        Kind::MaxLength { limit } => format!("at most {limit} characters"),
        Kind::MinItems { limit } => format!("at least {limit} items"),
        Kind::MaxItems { limit } => format!("at most {limit} items"),
        Kind::Pattern { pattern } => format!("text that matches {pattern}"),
        Kind::Format { format } => format!("text in the format {format}"),
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let alternatives: Vec<String> = context
                .iter()
                .filter_map(|errors| errors.first())
                .take(MAX_PROBLEMS)
                .map(|first| alternative(first, error))
                .collect();
            alternatives.join("; or ")
        }
        Kind::Required { property } => format!("an object with {property}"),
        _ => format!("a value for which this is not so: {}", error.masked()),
    }
}

/// What one branch of a choice expected, and where, if that is deeper than the choice itself.
fn alternative(branch: &ValidationError<'_>, choice: &ValidationError<'_>) -> String {
    let branch_path = branch.instance_path().as_str();
    match branch_path.strip_prefix(choice.instance_path().as_str()) {
        Some("") | None => expectation(branch),
        Some(deeper) => format!("at {deeper}, {}", expectation(branch)),
    }
}

fn quoted(value: &Value) -> Value {
    if size_within(value, MAX_QUOTED_BYTES).is_some() {
        return value.clone();
    }
    let text = as_text(value);
    format!("{}…", &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]).into()
}
