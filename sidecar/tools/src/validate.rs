//! Checks arguments against a tool's schema, and words each fault so that a model can mend it.

use jsonschema::{
    ValidationError, Validator,
    error::{TypeKind, ValidationErrorKind as Kind},
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Descriptor, Status, descriptor::Flaw, failure::Failure, shape::size_within};

const MAX_ARGUMENT_BYTES: usize = 1 << 20;
const MAX_PROBLEMS: usize = 8;
/// A longer value is quoted only in part.
const MAX_QUOTED_BYTES: usize = 120;

#[derive(Debug)]
pub(crate) struct Schema {
    visible: Value,
    validator: Validator,
    bound: Vec<String>,
}

/// One fault in the arguments.
#[derive(Serialize)]
pub(crate) struct Problem {
    argument: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    sent: Option<Value>,
    expected: String,
    fix: String,
}

impl Schema {
    pub fn new(spec: &Descriptor) -> Result<Self, Flaw> {
        let mut visible = spec.parameters.clone();
        if let Some(Value::Object(properties)) = visible.get_mut("properties") {
            properties.retain(|name, _| !spec.bind.contains_key(name));
        }
        if let Some(Value::Array(required)) = visible.get_mut("required") {
            required.retain(|name| !spec.bind.keys().any(|bound| name == bound));
        }
        let validator = jsonschema::options()
            .should_validate_formats(true)
            .build(&closed(visible.clone()))
            .map_err(|error| {
                Flaw::new(
                    format!("parameters{}", error.instance_path()),
                    format!("bad schema: {error}"),
                )
            })?;
        Ok(Self {
            visible,
            validator,
            bound: spec.bind.keys().cloned().collect(),
        })
    }

    pub fn visible(&self) -> &Value {
        &self.visible
    }

    /// Values at the `pending` JSON pointers are not known yet, and pass as they are.
    pub fn validate<'a>(
        &self,
        arguments: &'a Value,
        pending: &[String],
    ) -> Result<&'a Map<String, Value>, Failure> {
        let Some(fields) = arguments.as_object() else {
            return Err(Problem::wrong("arguments", arguments, "a JSON object").into());
        };
        if size_within(arguments, MAX_ARGUMENT_BYTES).is_none() {
            return Err(Problem::wrong(
                "arguments",
                arguments,
                format!("at most {MAX_ARGUMENT_BYTES} bytes"),
            )
            .into());
        }
        // Some back ends match names whatever their case, and an open schema would let such a twin
        // through.
        let is_bound = |name: &str| {
            self.bound
                .iter()
                .any(|bound| bound.eq_ignore_ascii_case(name))
        };
        if let Some((name, value)) = fields.iter().find(|(name, _)| is_bound(name)) {
            return Err(Problem::unexpected(name.clone(), Some(value), String::new()).into());
        }
        if self.validator.is_valid(arguments) {
            return Ok(fields);
        }
        let errors = self
            .validator
            .iter_errors(arguments)
            .filter(|error| !is_about_pending(error, pending));
        let problems: Vec<_> = errors
            .flat_map(|error| self.problems(&error, arguments))
            .take(MAX_PROBLEMS)
            .collect();
        if problems.is_empty() && !pending.is_empty() {
            Ok(fields)
        } else {
            Err(invalid(problems))
        }
    }

    fn problems(&self, error: &ValidationError<'_>, arguments: &Value) -> Vec<Problem> {
        let pointer = error.instance_path().as_str();
        let path = pointer.trim_start_matches('/').replace('/', ".");
        let child = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        // The schema that holds the failed keyword.
        let owner = error
            .schema_path()
            .as_str()
            .rsplit_once('/')
            .and_then(|(owner, _)| self.visible.pointer(owner));
        let properties = &owner.unwrap_or(&Value::Null)["properties"];
        match error.kind() {
            Kind::Required { property } => {
                let name = property.as_str().unwrap_or_default();
                vec![Problem::missing(child(name), &properties[name])]
            }
            Kind::AdditionalProperties { unexpected }
            | Kind::UnevaluatedProperties { unexpected } => {
                let known: Vec<&str> = properties
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, _)| &**name)
                    .collect();
                let problem = |name: &String| {
                    let sent = arguments
                        .pointer(pointer)
                        .and_then(|parent| parent.get(name));
                    Problem::unexpected(child(name), sent, known.join(", "))
                };
                unexpected.iter().take(MAX_PROBLEMS).map(problem).collect()
            }
            _ => {
                let argument = if path.is_empty() { "arguments" } else { &path };
                vec![Problem::wrong(
                    argument,
                    error.instance(),
                    expectation(error),
                )]
            }
        }
    }
}

/// Whether the fault is in a pending value, or is a choice that a pending value inside it may yet
/// settle.
fn is_about_pending(error: &ValidationError<'_>, pending: &[String]) -> bool {
    let is_choice = matches!(
        error.kind(),
        Kind::AnyOf { .. } | Kind::OneOfNotValid { .. }
    );
    let mut rests = pending
        .iter()
        .filter_map(|pointer| pointer.strip_prefix(error.instance_path().as_str()));
    rests.any(|rest| rest.is_empty() || (is_choice && rest.starts_with('/')))
}

/// Refuses undeclared arguments, unless the schema has its own rule for them.
fn closed(mut schema: Value) -> Value {
    let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
    if !has(&["additionalProperties", "unevaluatedProperties"]) {
        let is_composed = has(&["allOf", "anyOf", "oneOf", "if", "$ref"]);
        if !has(&["properties"]) {
            schema["properties"] = json!({});
        }
        schema[if is_composed {
            "unevaluatedProperties"
        } else {
            "additionalProperties"
        }] = false.into();
    }
    schema
}

fn expectation(error: &ValidationError<'_>) -> String {
    match error.kind() {
        Kind::Type {
            kind: TypeKind::Single(kind),
        } => format!("a value of type {kind}"),
        Kind::Type {
            kind: TypeKind::Multiple(kinds),
        } => {
            format!(
                "a value of type {}",
                kinds
                    .iter()
                    .map(|kind| kind.to_string())
                    .collect::<Vec<_>>()
                    .join(" or ")
            )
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
            let firsts = context
                .iter()
                .filter_map(|errors| errors.first())
                .take(MAX_PROBLEMS);
            firsts
                .map(|first| alternative(first, error))
                .collect::<Vec<_>>()
                .join("; or ")
        }
        Kind::Required { property } => format!("an object with {property}"),
        _ => format!("a value for which this is not so: {}", error.masked()),
    }
}

/// What one branch of a choice expected, and where, if that is deeper than the choice itself.
fn alternative(branch: &ValidationError<'_>, choice: &ValidationError<'_>) -> String {
    match branch
        .instance_path()
        .as_str()
        .strip_prefix(choice.instance_path().as_str())
    {
        Some("") | None => expectation(branch),
        Some(deeper) => format!("at {deeper}, {}", expectation(branch)),
    }
}

fn quoted(value: &Value) -> Value {
    if size_within(value, MAX_QUOTED_BYTES).is_some() {
        return value.clone();
    }
    let text = crate::template::as_text(value);
    format!("{}…", &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]).into()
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

    fn missing(argument: String, schema: &Value) -> Self {
        let mut expected = schema["type"]
            .as_str()
            .map_or("a value".into(), |kind| format!("a value of type {kind}"));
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

    fn unexpected(mut argument: String, sent: Option<&Value>, known: String) -> Self {
        argument.truncate(argument.floor_char_boundary(MAX_QUOTED_BYTES));
        let expected = if known.is_empty() {
            "no such argument".into()
        } else {
            format!("only {known}")
        };
        Self {
            fix: format!("Leave out `{argument}`."),
            argument,
            sent: sent.map(quoted),
            expected,
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        invalid(vec![problem])
    }
}

fn invalid(problems: Vec<Problem>) -> Failure {
    let message = problems.first().map_or_default(
        |Problem {
             argument,
             sent,
             expected,
             ..
         }| {
            let sent = sent.as_ref().map_or("missing".into(), Value::to_string);
            format!("`{argument}` is {sent}; expected {expected}.")
        },
    );
    Failure::not_sent(Status::InvalidArguments, message).with_details(json!(problems))
}
