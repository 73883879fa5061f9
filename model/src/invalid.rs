//! The error for a value that fails validation.

use crate::text::{closest_match, did_you_mean_or};

/// Says why a value cannot be used, and how to correct it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}. {advice}")]
pub struct InvalidValue {
    /// What is wrong. It starts in lower case and has no final full stop.
    pub problem: String,
    /// What to do about it, in whole sentences.
    pub advice: String,
}

impl InvalidValue {
    /// Creates an error from what is wrong and what to do about it.
    pub fn new(problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            advice: advice.into(),
        }
    }

    /// Creates the error for a `word` that is not in `known`. `noun` says what was expected, such as "role".
    pub fn unknown(noun: &str, word: &str, known: &[&str]) -> Self {
        let choices = format!("Use one of: {}.", known.join(", "));
        let advice = did_you_mean_or(closest_match(word, known), &choices);
        Self::new(format!("unknown {noun}"), advice)
    }
}
