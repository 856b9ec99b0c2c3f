//! Checks arguments against a tool's schema.

mod problem;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use serde_json::{Map, Value, json};

pub(crate) use self::problem::Problem;
use self::problem::{MAX_PROBLEMS, expectation, invalid_arguments};
use crate::descriptor::{Descriptor, DescriptorError};
use crate::failure::Failure;
use crate::json::{child_path, entries, size_within};

const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// The compiled schema of the arguments that a model may set.
#[derive(Debug)]
pub(crate) struct Schema {
    visible: Value,
    validator: Validator,
    bound: Vec<String>,
}

impl Schema {
    pub fn new(descriptor: &Descriptor) -> Result<Self, DescriptorError> {
        let bound: Vec<String> = descriptor.bind.keys().cloned().collect();
        let mut visible = descriptor.parameters.clone();
        if let Some(Value::Object(properties)) = visible.get_mut("properties") {
            properties.retain(|name, _| !bound.contains(name));
        }
        if let Some(Value::Array(required)) = visible.get_mut("required") {
            required.retain(|name| !bound.iter().any(|bound| name == bound));
        }
        let validator = jsonschema::options()
            .should_validate_formats(true)
            .build(&deny_undeclared(visible.clone()))
            .map_err(|error| {
                let pointer = format!("parameters{}", error.instance_path());
                DescriptorError::new(pointer, format!("bad schema: {error}"))
            })?;
        Ok(Self {
            visible,
            validator,
            bound,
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
            let expected = format!("at most {MAX_ARGUMENT_BYTES} bytes");
            return Err(Problem::wrong("arguments", arguments, expected).into());
        }
        if let Some((name, value)) = fields.iter().find(|(name, _)| self.is_bound(name)) {
            return Err(Problem::unexpected(name.clone(), Some(value), &[]).into());
        }
        if self.validator.is_valid(arguments) {
            return Ok(fields);
        }
        let problems: Vec<_> = self
            .validator
            .iter_errors(arguments)
            .filter(|error| !is_about_pending(error, pending))
            .flat_map(|error| self.problems(&error, arguments))
            .take(MAX_PROBLEMS)
            .collect();
        if problems.is_empty() && !pending.is_empty() {
            Ok(fields)
        } else {
            Err(invalid_arguments(&problems))
        }
    }

    /// Some back ends match names whatever their case, and an open schema would let `Owner` through
    /// beside a bound `owner`.
    fn is_bound(&self, name: &str) -> bool {
        self.bound
            .iter()
            .any(|bound| bound.eq_ignore_ascii_case(name))
    }

    fn problems(&self, error: &ValidationError<'_>, arguments: &Value) -> Vec<Problem> {
        let pointer = error.instance_path().as_str();
        let path = pointer.trim_start_matches('/').replace('/', ".");
        let properties = &self.schema_of(error).unwrap_or(&Value::Null)["properties"];
        match error.kind() {
            Kind::Required { property } => {
                let name = property.as_str().unwrap_or_default();
                vec![Problem::missing(child_path(&path, name), &properties[name])]
            }
            Kind::AdditionalProperties { unexpected }
            | Kind::UnevaluatedProperties { unexpected } => {
                let known: Vec<&str> = entries(properties).map(|(name, _)| name.as_str()).collect();
                let parent = arguments.pointer(pointer).unwrap_or(&Value::Null);
                unexpected
                    .iter()
                    .take(MAX_PROBLEMS)
                    .map(|name| {
                        Problem::unexpected(child_path(&path, name), parent.get(name), &known)
                    })
                    .collect()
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

    /// The schema that holds the keyword that failed.
    fn schema_of(&self, error: &ValidationError<'_>) -> Option<&Value> {
        let (pointer, _keyword) = error.schema_path().as_str().rsplit_once('/')?;
        self.visible.pointer(pointer)
    }
}

/// Whether the error is in a pending value, or is a choice that a pending value inside it may yet
/// settle.
fn is_about_pending(error: &ValidationError<'_>, pending: &[String]) -> bool {
    let is_choice = matches!(
        error.kind(),
        Kind::AnyOf { .. } | Kind::OneOfNotValid { .. }
    );
    pending
        .iter()
        .filter_map(|pointer| pointer.strip_prefix(error.instance_path().as_str()))
        .any(|rest| rest.is_empty() || (is_choice && rest.starts_with('/')))
}

/// Refuses undeclared arguments, unless the schema has its own rule for them.
fn deny_undeclared(mut schema: Value) -> Value {
    if has_any(&schema, &["additionalProperties", "unevaluatedProperties"]) {
        return schema;
    }
    if schema.get("properties").is_none() {
        schema["properties"] = json!({});
    }
    if has_any(&schema, &["allOf", "anyOf", "oneOf", "if", "$ref"]) {
        schema["unevaluatedProperties"] = false.into();
    } else {
        schema["additionalProperties"] = false.into();
    }
    schema
}

fn has_any(schema: &Value, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| schema.get(keyword).is_some())
}
