//! Works out the status of an etcd cluster from its endpoints' replies: the members, the leader and the quorum.

use std::cmp::Reverse;
use std::fmt;

use anyhow::anyhow;
use joinwright_model::net::EtcdUrl;
use joinwright_model::{join, pluralise};

use super::endpoint_status::{EndpointReply, EndpointStatus, successful_replies};
use super::id::Id;
use super::member::Member;

/// How many raft entries a member may lag and still count as caught up. A member that is merely busy stays within this.
pub const MAX_LAG_ENTRIES: u64 = 1000;

/// A listed member, with the reply from its endpoint.
#[derive(Debug, Clone)]
pub struct MemberStatus {
    pub member: Member,
    /// `None` if the member was not queried: it has no client URL yet, or none of its client URLs is among this host's
    /// endpoints.
    pub reply: Option<EndpointReply>,
}

/// The state of a cluster at the time of one query of its endpoints.
#[derive(Debug, Clone)]
pub struct ClusterStatus {
    pub cluster_id: Option<Id>,
    pub leader_id: Option<Id>,
    /// Every listed member, sorted by name. Those without a name come last.
    pub member_statuses: Vec<MemberStatus>,
}

/// Why the replies do not add up to a [`ClusterStatus`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClusterStatusError {
    NoReply,
    /// The endpoints belong to different clusters. Each string says which cluster one endpoint is in.
    DifferentClusters(Vec<String>),
    NoMemberList,
}

impl fmt::Display for ClusterStatusError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoReply => "no etcd endpoint answers",
            Self::DifferentClusters(_) => "the endpoints belong to different etcd clusters",
            Self::NoMemberList => {
                "no endpoint that answers lists the members: each is a learner, or its JSON gateway is off"
            }
        })
    }
}

impl MemberStatus {
    /// Returns the status that the member reported, or `None` if it did not answer or another member answered instead.
    pub fn endpoint_status(&self) -> Option<&EndpointStatus> {
        let status = self.reply.as_ref()?.status.as_ref().ok();
        status.filter(|status| status.member_id == self.member.id)
    }

    /// Returns the client URL at which the member was queried.
    pub fn url(&self) -> Option<&EtcdUrl> {
        self.reply.as_ref().map(|reply| &reply.url)
    }

    /// Whether this is a voter that has just served a linearizable read, so it reaches the leader and is up to date.
    pub fn is_live_voter(&self) -> bool {
        !self.member.is_learner && self.endpoint_status().is_some_and(EndpointStatus::has_quorum)
    }

    /// Says why the member is not known to be part of a quorum. Returns `None` if it is.
    pub fn describe_problem(&self) -> Option<String> {
        let label = self.member.label();
        if let Some(status) = self.endpoint_status() {
            let error = status.read_error.as_ref()?;
            return Some(format!("{label} fails a linearizable read: {error}"));
        }
        if !self.member.has_started() {
            return Some(format!("{label} has never started"));
        }
        let Some(reply) = &self.reply else {
            let urls = join(&self.member.client_urls, ", ");
            return Some(format!(
                "{label} was not queried, because {urls} is not among the endpoints"
            ));
        };
        Some(match &reply.status {
            Err(error) => format!("{label} does not answer at {}: {error}", reply.url),
            Ok(_) => format!(
                "{label} is listed at {}, but a different member answers there",
                reply.url
            ),
        })
    }
}

impl ClusterStatus {
    /// Combines the endpoints' replies. Where they disagree, the most up-to-date endpoint is believed.
    pub fn from_replies(replies: &[EndpointReply]) -> Result<Self, ClusterStatusError> {
        let endpoints = successful_replies(replies);
        if endpoints.is_empty() {
            return Err(ClusterStatusError::NoReply);
        }

        let mut statuses: Vec<&EndpointStatus> = endpoints.iter().map(|(_, status)| *status).collect();
        if is_split(&statuses) {
            let lines = endpoints
                .iter()
                .filter_map(|(url, status)| describe_cluster_of(url, status));
            return Err(ClusterStatusError::DifferentClusters(lines.collect()));
        }

        statuses.sort_by_key(|status| Reverse((status.has_quorum(), status.term, status.committed_index)));
        let Some(members) = statuses.iter().find_map(|status| status.members.as_ref()) else {
            return Err(ClusterStatusError::NoMemberList);
        };

        let mut member_statuses = Vec::new();
        for member in members {
            member_statuses.push(MemberStatus {
                member: member.clone(),
                reply: find_reply(replies, member).cloned(),
            });
        }
        member_statuses
            .sort_by_key(|MemberStatus { member, .. }| (member.name.is_empty(), member.name.clone(), member.id));

        Ok(Self {
            cluster_id: statuses.iter().find_map(|status| status.cluster_id),
            leader_id: statuses.iter().find_map(|status| status.leader_id),
            member_statuses,
        })
    }

    /// Like `from_replies`, but the error is for the user, and lists what happened at each endpoint.
    pub fn from_replies_or_explain(replies: &[EndpointReply]) -> anyhow::Result<Self> {
        Self::from_replies(replies).map_err(|error| {
            let details = match &error {
                ClusterStatusError::DifferentClusters(lines) => bullet_list(lines),
                _ => bullet_list(replies.iter().filter_map(describe_request_error)),
            };
            anyhow!("{error}{details}")
        })
    }

    pub fn find_by_id(&self, id: Id) -> Option<&MemberStatus> {
        self.member_statuses.iter().find(|status| status.member.id == id)
    }

    pub fn find_by_peer_url(&self, peer_url: &EtcdUrl) -> Option<&MemberStatus> {
        self.member_statuses
            .iter()
            .find(|status| status.member.has_peer_url(peer_url))
    }

    /// Names a member in a message, even if the cluster does not list it.
    pub fn label(&self, id: Id) -> String {
        match self.find_by_id(id) {
            Some(status) => status.member.label(),
            None => format!("the member {id}"),
        }
    }

    /// Returns every member, including learners.
    pub fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.member_statuses.iter().map(|status| &status.member)
    }

    /// Returns the members that are not learners.
    pub fn voters(&self) -> impl Iterator<Item = &MemberStatus> + Clone {
        self.member_statuses.iter().filter(|status| !status.member.is_learner)
    }

    /// Returns the voters that have just served a linearizable read.
    pub fn live_voters(&self) -> impl Iterator<Item = &MemberStatus> + Clone {
        self.member_statuses.iter().filter(|status| status.is_live_voter())
    }

    /// Returns the live voter that has applied the most entries, which is the one to take a snapshot from.
    pub fn most_recent_live_voter(&self) -> Option<(&EtcdUrl, &EndpointStatus)> {
        let endpoints = self
            .live_voters()
            .filter_map(|voter| voter.url().zip(voter.endpoint_status()));
        endpoints.max_by_key(|(_, endpoint)| endpoint.applied_index)
    }

    /// Whether the cluster has a quorum. One linearizable read proves that, even if no other member can be queried.
    pub fn has_quorum(&self) -> bool {
        self.live_voters().next().is_some()
    }

    /// Returns how many of the live voters may fail before the quorum is lost.
    pub fn failure_tolerance(&self) -> usize {
        self.live_voters()
            .count()
            .saturating_sub(quorum_size(self.voters().count()))
    }

    /// Describes the problem of each voter that is not known to be part of a quorum.
    pub fn voter_problems(&self) -> impl Iterator<Item = String> {
        self.voters().filter_map(MemberStatus::describe_problem)
    }

    /// Returns the highest committed raft index that any member reports.
    pub fn committed_index(&self) -> u64 {
        let statuses = self.member_statuses.iter().filter_map(MemberStatus::endpoint_status);
        statuses.map(|status| status.committed_index).max().unwrap_or(0)
    }

    /// Returns how many committed entries a member has yet to apply, or `None` if it did not answer.
    pub fn lag(&self, member: &MemberStatus) -> Option<u64> {
        let applied_index = member.endpoint_status()?.applied_index;
        Some(self.committed_index().saturating_sub(applied_index))
    }

    /// Says in one clause whether there is a quorum, and how many more voters may fail.
    pub fn describe_quorum(&self) -> String {
        let voters = pluralise(self.voters().count(), "voter");
        if !self.has_quorum() {
            return format!("no quorum is confirmed: none of {voters} served a linearizable read");
        }

        let live_count = self.live_voters().count();
        let tolerance = self.failure_tolerance();
        if tolerance > 0 {
            return format!("a quorum holds, with {live_count} of {voters} live; {tolerance} more may fail");
        }

        let has_unqueried_voter = self
            .voters()
            .any(|voter| voter.reply.is_none() && voter.member.has_started());
        if has_unqueried_voter {
            return format!("a quorum holds, with {live_count} of {voters} known to be live and others not asked");
        }
        format!("a quorum holds, with {live_count} of {voters} live; no more may fail")
    }
}

/// Returns how many voters make a majority.
pub fn quorum_size(voter_count: usize) -> usize {
    voter_count / 2 + 1
}

/// Formats details to append to an error, each on a new line after a dash.
pub fn bullet_list(lines: impl IntoIterator<Item = impl fmt::Display>) -> String {
    lines.into_iter().map(|line| format!("\n  - {line}")).collect()
}

/// Finds the reply that a member itself gave, or else the result of querying one of its client URLs.
fn find_reply<'a>(replies: &'a [EndpointReply], member: &Member) -> Option<&'a EndpointReply> {
    let from_member = replies
        .iter()
        .find(|reply| reply.status.as_ref().is_ok_and(|status| status.member_id == member.id));
    from_member.or_else(|| replies.iter().find(|reply| member.has_client_url(&reply.url)))
}

/// Whether any two endpoints belong to different clusters.
fn is_split(statuses: &[&EndpointStatus]) -> bool {
    statuses
        .iter()
        .any(|first| statuses.iter().any(|second| is_in_another_cluster(first, second)))
}

/// Whether `other` is in a different cluster than `reference`. The test is not symmetric.
///
/// Cluster ids alone do not tell. An initial member that restarts without its data creates a second cluster with the
/// same id, and only the member lists differ.
fn is_in_another_cluster(reference: &EndpointStatus, other: &EndpointStatus) -> bool {
    if let Some(reference_id) = reference.cluster_id
        && let Some(other_id) = other.cluster_id
        && reference_id != other_id
    {
        return true;
    }

    let is_unlisted = reference
        .members
        .as_ref()
        .is_some_and(|members| members.iter().all(|member| member.id != other.member_id));
    if !reference.has_quorum() || !is_unlisted {
        return false;
    }

    // `other` may be unlisted only because it was removed. But a removed member is never ahead of its cluster, except
    // by the entries that were committed between the two replies.
    let max_entries_ahead = if other.term > reference.term {
        0
    } else {
        MAX_LAG_ENTRIES
    };
    let is_ahead = other.committed_index > reference.committed_index + max_entries_ahead;
    let has_separate_quorum = other.has_quorum() && other.leader_id != reference.leader_id;
    is_ahead || has_separate_quorum
}

/// Says which cluster an endpoint is in, if it reported that.
fn describe_cluster_of(url: &EtcdUrl, status: &EndpointStatus) -> Option<String> {
    let cluster_id = status.cluster_id?;
    Some(match &status.members {
        Some(members) => format!(
            "{url} is in cluster {cluster_id}, of {}",
            pluralise(members.len(), "member")
        ),
        None => format!("{url} is in cluster {cluster_id}"),
    })
}

fn describe_request_error(reply: &EndpointReply) -> Option<String> {
    let error = reply.status.as_ref().err()?;
    Some(format!("{}: {error}", reply.url))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::fixtures::*;

    /// The failure tolerance when only the voters in `live_ids` answer. The voters' ids are 11, 12 and so on.
    fn tolerance_with_a_learner(voter_count: u8, live_ids: &[u8]) -> usize {
        let mut members = voters(voter_count);
        members.push(unstarted_learner(99));
        build_cluster_status(&members, live_ids).failure_tolerance()
    }

    /// Whether these two replies count as a split: one from a one-member cluster at term 2 and index 5, and one from an
    /// unlisted member that has no leader and is at `term` and `committed_index`.
    fn is_split_by_unlisted_member(term: u64, committed_index: u64) -> bool {
        let only_member = edit_status(healthy_reply(11, &voters(1)), |status| status.committed_index = 5);
        let unlisted_member = edit_status(leaderless_reply(12, &voters(2)), |status| {
            status.term = Some(term);
            status.committed_index = committed_index;
        });
        ClusterStatus::from_replies(&[only_member, unlisted_member]).is_err()
    }

    #[test]
    fn failure_tolerance_counts_only_voters() {
        assert_eq!(tolerance_with_a_learner(1, &[11]), 0);
        assert_eq!(tolerance_with_a_learner(3, &[11, 12, 13]), 1);
        assert_eq!(tolerance_with_a_learner(3, &[11, 12]), 0);
        assert_eq!(tolerance_with_a_learner(5, &[11, 12, 13, 14]), 1);
    }

    #[test]
    fn a_second_cluster_with_the_same_id_is_a_split() {
        let new_cluster = healthy_reply(11, &voters(1));
        let old_cluster = edit_status(healthy_reply(12, &voters(3)), |status| status.leader_id = Some(Id(12)));
        let result = ClusterStatus::from_replies(&[new_cluster, old_cluster]);
        assert!(matches!(result, Err(ClusterStatusError::DifferentClusters(_))));
    }

    #[test]
    fn an_unlisted_member_without_a_leader_is_a_split_only_if_it_is_ahead() {
        assert!(is_split_by_unlisted_member(3, 9));
        assert!(is_split_by_unlisted_member(2, 9000));
        assert!(!is_split_by_unlisted_member(2, 9));
        assert!(!is_split_by_unlisted_member(70, 4));
    }

    #[test]
    fn the_member_list_comes_from_an_endpoint_that_has_a_quorum() {
        let status =
            ClusterStatus::from_replies(&[leaderless_reply(13, &voters(4)), healthy_reply(11, &voters(3))]).unwrap();
        assert_eq!(status.member_statuses.len(), 3);
    }
}
