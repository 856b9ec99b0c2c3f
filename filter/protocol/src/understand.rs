//! What is known about a query once it is rewritten and classified, and the bundle parts that work
//! it out.

pub mod parts;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The intent of text that fits no other.
pub const OTHER: &str = "other";

/// Declares an enum whose variants have one name in the config, in headers and on the wire.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            /// The name that the config and headers use.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }
    };
}

named! {
    /// The stage of the funnel that settled an intent.
    Tier {
        /// A regular expression.
        Rule = "rule",
        /// The small model in the filter.
        #[default]
        Filter = "filter",
        /// The sidecar's encoder, or your own classifier.
        Sidecar = "sidecar",
        /// The LLM judge.
        Llm = "llm",
    }
}

named! {
    /// How much work an answer is likely to take.
    Complexity {
        /// A greeting or one short, plain question.
        #[default]
        Simple = "simple",
        /// An explanation, a procedure or a fault to find.
        Moderate = "moderate",
        /// Several steps, analysis, code or a long text.
        Complex = "complex",
    }
}

named! {
    /// How urgent the user says that the request is.
    Priority {
        /// It can wait.
        Low = "low",
        /// Nothing was said, or the config does not ask.
        #[default]
        Normal = "normal",
        /// It should be answered soon.
        High = "high",
        /// An emergency.
        Urgent = "urgent",
    }
}

named! {
    /// The language of a query.
    Language {
        /// English, or Latin letters with nothing that tells them from it.
        #[default]
        En = "en",
        /// Chinese, with or without Latin terms.
        Zh = "zh",
        /// Anything else.
        Other = "other",
    }
}

named! {
    /// How a message leans on the turns before it.
    FollowUp {
        /// It stands on its own.
        #[default]
        No = "no",
        /// It names no subject: "what are the side effects?"
        Implicit = "implicit",
        /// A pronoun stands for the subject: "how do I renew it?"
        Pronoun = "pronoun",
        /// It only varies the last question: "and for Android?"
        Fragment = "fragment",
    }
}

/// An intent and how likely it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The intent's name.
    pub intent: String,
    /// From 0 to 1.
    pub probability: f32,
}

/// The newest user message, rewritten and classified.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Understanding {
    /// The message, normalised, and made self-contained where a search may follow. Of a long one,
    /// its two ends.
    pub query: String,
    /// Keywords of the previous question, if this one stays on its subject.
    pub related: String,
    /// The intent, or [`OTHER`].
    pub intent: String,
    /// How likely the intent is to be right, from 0 to 1.
    pub confidence: f32,
    /// The stage that settled the intent.
    pub tier: Tier,
    /// How evenly the scores are spread: 0 when one intent has it all, 1 when nothing is known.
    pub entropy: f32,
    /// The named groups of the rule that matched.
    pub captures: BTreeMap<String, String>,
    /// How much work an answer is likely to take.
    pub complexity: Complexity,
    /// How urgent the user says that it is.
    pub priority: Priority,
    /// The message's language.
    pub language: Language,
    /// How the message leans on earlier turns.
    pub follow_up: FollowUp,
    /// The likeliest intents, best first.
    pub scores: Vec<Score>,
    /// Whether a later tier or the LLM rewrite exists and should be asked.
    pub wants_sidecar: bool,
    /// Set when a later tier should have its say on the intent.
    pub doubt: Option<Doubt>,
}

impl Understanding {
    /// What a knowledge base is searched for.
    pub fn search_text(&self) -> String {
        [&*self.query, &*self.related]
            .join(" ")
            .trim_end()
            .to_owned()
    }
}

/// What a later tier needs to take up an intent that the filter is unsure of.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    /// The words that were classified: the message, or the question within a long one.
    pub text: String,
    /// The intent of the conversation before this message.
    pub context: Vec<Score>,
}
