//! A mistake in etcd's settings, with where it is and how to correct it.

use crate::report::Status;
use crate::text_file::FileLocation;

/// A mistake in etcd's settings. Its texts never quote the value of a setting that may be secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigProblem {
    pub topic: ProblemTopic,
    /// `Fail` if the mistake stops etcd, and `Warn` if a setting is risky or does not do what it seems to.
    pub status: Status,
    pub summary: String,
    /// The lines that are involved.
    pub locations: Vec<FileLocation>,
    pub advice: String,
}

/// The category of a problem. `joinwright import` groups its findings by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProblemTopic {
    /// `initial-cluster` is malformed, or contradicts the member's own settings.
    InitialCluster,
    /// A URL to listen on or to advertise is invalid or missing.
    Urls,
    /// etcd listens without TLS.
    Tls,
    /// A setting is given more than once.
    Duplicates,
    Other,
}

impl ConfigProblem {
    /// Creates a problem whose topic is `Other`.
    pub fn new(status: Status, summary: impl ToString, locations: &[&FileLocation], advice: impl ToString) -> Self {
        Self {
            topic: ProblemTopic::Other,
            status,
            summary: summary.to_string(),
            locations: locations.iter().copied().cloned().collect(),
            advice: advice.to_string(),
        }
    }

    pub(super) fn with_topic(self, topic: ProblemTopic) -> Self {
        Self { topic, ..self }
    }
}
