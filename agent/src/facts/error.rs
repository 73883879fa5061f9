//! The error for a fact that cannot be read. A fact is one piece of information about the host or its cluster.

/// A fact, or the reason why it is not known.
pub type FactResult<T> = Result<T, FactError>;

/// Why a fact is not known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FactError {
    pub reason: String,
    /// The check that reports the cause. This is a check's id, such as `pki.chain`, or a family of checks, such as
    /// `pki`.
    pub explained_by_check: Option<&'static str>,
}

impl FactError {
    pub fn new(reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            explained_by_check: None,
        }
    }

    /// Makes an error whose cause another check reports. `check` is that check's id, or the name of its family.
    pub fn explained_by_check(check: &'static str, reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            explained_by_check: Some(check),
        }
    }
}

impl From<anyhow::Error> for FactError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"))
    }
}

impl From<std::io::Error> for FactError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<FactError> for anyhow::Error {
    fn from(error: FactError) -> Self {
        Self::msg(error.reason)
    }
}
