//! The status that one etcd endpoint reports of its member and its cluster.

use joinwright_model::net::EtcdUrl;

use super::id::Id;
use super::member::Member;
use super::metrics::Metrics;
use crate::host::network::request_error::RequestError;

/// The result of querying one endpoint.
#[derive(Debug, Clone)]
pub struct EndpointReply {
    pub url: EtcdUrl,
    pub status: Result<EndpointStatus, RequestError>,
}

/// What an endpoint reports. A field that is `None` is unknown, usually because etcd's JSON gateway is off.
#[derive(Debug, Clone, Default)]
pub struct EndpointStatus {
    /// The member that answered.
    pub member_id: Id,
    pub cluster_id: Option<Id>,
    pub version: String,
    pub is_learner: bool,
    /// Whether the member knows a leader. With the gateway off, this can be true although `leader_id` is `None`.
    pub has_leader: bool,
    pub leader_id: Option<Id>,
    /// The raft term.
    pub term: Option<u64>,
    /// The raft index of the last entry that the member knows to be committed.
    pub committed_index: u64,
    /// The raft index of the last entry that the member has applied.
    pub applied_index: u64,
    /// The size of the database file, in bytes.
    pub db_size: u64,
    /// How many bytes of the database file are in use.
    pub db_size_in_use: u64,
    pub alarms: Option<Vec<Alarm>>,
    /// Why the member did not serve a linearizable read. `None` means that it did.
    pub read_error: Option<RequestError>,
    /// The member list, fetched with that read. A learner does not serve the list through the gateway.
    pub members: Option<Vec<Member>>,
    pub metrics: Option<Metrics>,
    /// Why the JSON gateway cannot be used. `None` means that it works.
    pub gateway_error: Option<RequestError>,
}

impl EndpointStatus {
    /// Whether the member has just served a linearizable read, which proves that it is part of a quorum.
    pub fn has_quorum(&self) -> bool {
        self.read_error.is_none()
    }
}

/// Returns the URL and the status of each endpoint that answered.
pub fn successful_replies(replies: &[EndpointReply]) -> Vec<(&EtcdUrl, &EndpointStatus)> {
    replies
        .iter()
        .filter_map(|reply| Some((&reply.url, reply.status.as_ref().ok()?)))
        .collect()
}

/// Returns why a member cannot serve a linearizable read, if its role or its lack of a leader already shows that.
pub fn predict_read_error(is_learner: bool, has_leader: bool) -> Option<RequestError> {
    if is_learner {
        return Some(RequestError::Other("it is a learner".to_owned()));
    }
    if !has_leader {
        return Some(RequestError::Other("it knows no leader".to_owned()));
    }
    None
}

/// An alarm that etcd has raised.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm {
    /// The alarm's type, such as NOSPACE.
    pub name: String,
    /// The member for which it was raised, if that is known.
    pub member: Option<Id>,
}

impl Alarm {
    /// Parses one of the errors in a status response, such as `memberID:123 alarm:NOSPACE`. Other errors give `None`.
    pub fn parse(error: &str) -> Option<Self> {
        let word_after = |prefix: &str| error.split_once(prefix)?.1.split_whitespace().next();
        Some(Self {
            name: word_after("alarm:")?.to_owned(),
            member: word_after("memberID:").and_then(|id| id.parse().ok()).map(Id),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alarms_are_parsed_and_other_errors_are_not() {
        let alarm = Alarm {
            name: "NOSPACE".into(),
            member: Some(Id(255)),
        };
        for spelling in ["memberID:255 alarm:NOSPACE ", "memberID:255  alarm:NOSPACE"] {
            assert_eq!(Alarm::parse(spelling).as_ref(), Some(&alarm));
        }
        assert_eq!(Alarm::parse("etcdserver: no leader"), None);
    }
}
