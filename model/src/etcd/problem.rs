//! A mistake in etcd's settings, with where it is and how to correct it.

use crate::report::Status;
use crate::text_file::Place;

/// A mistake in etcd's settings. Its texts never quote the value of a setting that may be secret.
#[derive(Debug, Clone, PartialEq, Eq)]
//@rename ConfigProblem
pub struct Remark {
    pub topic: Topic,
    /// `Fail` if the mistake stops etcd, and `Warn` if a setting is risky or does not do what it seems to.
    pub status: Status,
    pub summary: String,
    /// The lines that are involved.
    //@rename locations
    pub places: Vec<Place>,
    pub advice: String,
}

/// The category of a problem. `joinwright import` groups its findings by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
//@rename ProblemTopic
pub enum Topic {
    /// `initial-cluster` is malformed, or contradicts the member's own settings.
    InitialCluster,
    /// A URL to listen on or to advertise is invalid or missing.
    Urls,
    /// etcd listens without TLS.
    Tls,
    /// A setting is given more than once.
    //@rename Duplicates
    Repeats,
    Other,
}

impl Remark {
    /// Creates a problem whose topic is `Other`.
    pub fn new(status: Status, summary: impl ToString, locations: &[&Place], advice: impl ToString) -> Self {
        Self {
            topic: Topic::Other,
            status,
            summary: summary.to_string(),
            places: locations.iter().copied().cloned().collect(),
            advice: advice.to_string(),
        }
    }

    pub(super) fn with_topic(self, topic: Topic) -> Self {
        Self { topic, ..self }
    }
}
