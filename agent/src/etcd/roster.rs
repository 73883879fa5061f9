//! Works out the status of an etcd cluster from its endpoints' replies: the members, the leader and the quorum.

use std::cmp::Reverse;
use std::fmt;

use anyhow::anyhow;
use joinwright_model::net::EtcdUrl;
use joinwright_model::{count, join};

use super::id::Id;
use super::member::Member;
use super::view::{Answer, View, successful_replies};

/// How many raft entries a member may be behind. A member that is merely busy stays within this.
//@rename MAX_LAG
pub const MOST_LAG: u64 = 1000;

/// A listed member, with the reply from its endpoint.
#[derive(Debug, Clone)]
pub struct MemberStatus {
    pub member: Member,
    /// `None` if the member was not queried: it has no client URL yet, or none of them is among this host's endpoints.
    //@rename reply
    pub answer: Option<Answer>,
}

/// The state of a cluster at the time of one query of its endpoints.
#[derive(Debug, Clone)]
pub struct ClusterStatus {
    //@rename cluster_id
    pub cluster: Option<Id>,
    //@rename leader_id
    pub leader: Option<Id>,
    /// Every listed member, sorted by name. Those without a name come last.
    //@rename member_statuses
    pub seats: Vec<MemberStatus>,
}

/// Why the replies do not add up to a [`ClusterStatus`].
#[derive(Debug, Clone, PartialEq, Eq)]
//@rename ClusterStatusError
pub enum NoClusterStatus {
    //@rename NoReply
    Silent,
    /// The endpoints belong to different clusters. Has a line for each endpoint that names its cluster.
    Split(Vec<String>),
    //@rename NoMemberList
    Unlisted,
}

impl fmt::Display for NoClusterStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Silent => "no etcd endpoint answers",
            Self::Split(_) => "the endpoints belong to different etcd clusters",
            Self::Unlisted => "no endpoint that answers lists the members: each is a learner, or its gateway is off",
        })
    }
}

impl MemberStatus {
    /// Returns the status that the member reported, or `None` if it did not answer or another member answered instead.
    //@rename endpoint_status
    pub fn view(&self) -> Option<&View> {
        let status = self.answer.as_ref()?.view.as_ref().ok();
        status.filter(|status| status.member == self.member.id)
    }

    /// Returns the client URL at which the member was queried.
    pub fn url(&self) -> Option<&EtcdUrl> {
        self.answer.as_ref().map(|reply| &reply.url)
    }

    /// Whether this is a voter that has just served a linearizable read, so it reaches the leader and is up to date.
    //@rename is_live_voter
    pub fn is_live(&self) -> bool {
        !self.member.is_learner && self.view().is_some_and(View::has_quorum)
    }

    /// Says why the member is not known to be part of a quorum. Returns `None` if it is.
    //@rename describe_problem
    pub fn trouble(&self) -> Option<String> {
        let label = self.member.label();
        if let Some(status) = self.view() {
            let error = status.read_trouble.as_ref()?;
            return Some(format!("{label} fails a linearizable read: {error}"));
        }
        if !self.member.has_started() {
            return Some(format!("{label} has never started"));
        }
        let Some(reply) = &self.answer else {
            let urls = join(&self.member.client_urls, ", ");
            return Some(format!(
                "{label} was not queried, because {urls} is not among the endpoints"
            ));
        };
        Some(match &reply.view {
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
    //@rename from_replies
    pub fn of(replies: &[Answer]) -> Result<Self, NoClusterStatus> {
        let endpoints = successful_replies(replies);
        if endpoints.is_empty() {
            return Err(NoClusterStatus::Silent);
        }

        let mut statuses: Vec<&View> = endpoints.iter().map(|(_, status)| *status).collect();
        if is_split(&statuses) {
            let lines = endpoints
                .iter()
                .filter_map(|(url, status)| describe_cluster_of(url, status));
            return Err(NoClusterStatus::Split(lines.collect()));
        }

        statuses.sort_by_key(|status| Reverse((status.has_quorum(), status.term, status.committed)));
        let Some(members) = statuses.iter().find_map(|status| status.members.as_ref()) else {
            return Err(NoClusterStatus::Unlisted);
        };

        let mut member_statuses = Vec::new();
        for member in members {
            member_statuses.push(MemberStatus {
                member: member.clone(),
                answer: find_reply(replies, member).cloned(),
            });
        }
        member_statuses
            .sort_by_key(|MemberStatus { member, .. }| (member.name.is_empty(), member.name.clone(), member.id));

        Ok(Self {
            cluster: statuses.iter().find_map(|status| status.cluster),
            leader: statuses.iter().find_map(|status| status.leader),
            seats: member_statuses,
        })
    }

    /// Like `from_replies`, but the error is for the user, and lists what happened at each endpoint.
    pub fn from_replies_or_explain(replies: &[Answer]) -> anyhow::Result<Self> {
        Self::of(replies).map_err(|error| {
            let details = match &error {
                NoClusterStatus::Split(lines) => bullet_list(lines),
                _ => bullet_list(replies.iter().filter_map(describe_request_error)),
            };
            anyhow!("{error}{details}")
        })
    }

    //@rename find_by_id
    pub fn seat(&self, id: Id) -> Option<&MemberStatus> {
        self.seats.iter().find(|status| status.member.id == id)
    }

    //@rename find_by_peer_url
    pub fn at(&self, peer_url: &EtcdUrl) -> Option<&MemberStatus> {
        self.seats.iter().find(|status| status.member.is_at(peer_url))
    }

    /// Names a member in a message, even if the cluster does not list it.
    pub fn label(&self, id: Id) -> String {
        match self.seat(id) {
            Some(status) => status.member.label(),
            None => format!("the member {id}"),
        }
    }

    /// Returns every member, including learners.
    pub fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.seats.iter().map(|status| &status.member)
    }

    /// Returns the members that are not learners.
    pub fn voters(&self) -> impl Iterator<Item = &MemberStatus> + Clone {
        self.seats.iter().filter(|status| !status.member.is_learner)
    }

    /// Returns the voters that have just served a linearizable read.
    //@rename live_voters
    pub fn live(&self) -> impl Iterator<Item = &MemberStatus> + Clone {
        self.seats.iter().filter(|status| status.is_live())
    }

    /// Whether the cluster has a quorum. One linearizable read proves that, even if no other member can be queried.
    pub fn has_quorum(&self) -> bool {
        self.live().next().is_some()
    }

    /// Returns how many of the live voters may fail before the quorum is lost.
    //@rename failure_tolerance
    pub fn may_fail(&self) -> usize {
        self.live().count().saturating_sub(quorum_of(self.voters().count()))
    }

    /// Describes the problem of each voter that is not known to be part of a quorum.
    //@rename voter_problems
    pub fn troubles(&self) -> impl Iterator<Item = String> {
        self.voters().filter_map(MemberStatus::trouble)
    }

    /// Returns the highest committed raft index that any member reports.
    //@rename committed_index
    pub fn committed(&self) -> u64 {
        let statuses = self.seats.iter().filter_map(MemberStatus::view);
        statuses.map(|status| status.committed).max().unwrap_or(0)
    }

    /// Returns how many committed entries a member has yet to apply, or `None` if it did not answer.
    pub fn lag(&self, member: &MemberStatus) -> Option<u64> {
        let applied_index = member.view()?.applied;
        Some(self.committed().saturating_sub(applied_index))
    }

    /// Says in one clause whether there is a quorum, and how many more voters may fail.
    pub fn describe_quorum(&self) -> String {
        let voters = count(self.voters().count(), "voter");
        if !self.has_quorum() {
            return format!("no quorum is confirmed: none of {voters} served a linearizable read");
        }

        let live_count = self.live().count();
        let tolerance = self.may_fail();
        if tolerance > 0 {
            return format!("a quorum holds, with {live_count} of {voters} live; {tolerance} more may fail");
        }

        let has_unqueried_voter = self
            .voters()
            .any(|voter| voter.answer.is_none() && voter.member.has_started());
        if has_unqueried_voter {
            return format!("a quorum holds, with {live_count} of {voters} known to be live and others not asked");
        }
        format!("a quorum holds, with {live_count} of {voters} live; no more may fail")
    }
}

/// Returns how many voters make a majority.
//@rename quorum_size
pub fn quorum_of(voter_count: usize) -> usize {
    voter_count / 2 + 1
}

/// Formats details to append to an error, each on a new line after a dash.
pub fn bullet_list(lines: impl IntoIterator<Item = impl fmt::Display>) -> String {
    lines.into_iter().map(|line| format!("\n  - {line}")).collect()
}

/// Finds the reply that a member itself gave, or else the result of querying one of its client URLs.
fn find_reply<'a>(replies: &'a [Answer], member: &Member) -> Option<&'a Answer> {
    let from_member = replies
        .iter()
        .find(|reply| reply.view.as_ref().is_ok_and(|status| status.member == member.id));
    from_member.or_else(|| replies.iter().find(|reply| member.serves(&reply.url)))
}

/// Whether any two endpoints belong to different clusters.
fn is_split(statuses: &[&View]) -> bool {
    statuses
        .iter()
        .any(|first| statuses.iter().any(|second| is_in_another_cluster(first, second)))
}

/// Whether `other` is in a different cluster than `reference`. The test is not symmetric.
///
/// Cluster ids alone do not tell. An initial member that restarts without its data creates a second cluster with the
/// same id, and only the member lists differ.
fn is_in_another_cluster(reference: &View, other: &View) -> bool {
    if let Some(reference_id) = reference.cluster
        && let Some(other_id) = other.cluster
        && reference_id != other_id
    {
        return true;
    }

    let is_unlisted = reference
        .members
        .as_ref()
        .is_some_and(|members| members.iter().all(|member| member.id != other.member));
    if !reference.has_quorum() || !is_unlisted {
        return false;
    }

    // A member that was removed is unlisted too. But it is never ahead, apart from the entries that were committed
    // between the two replies.
    let allowed_lead = if other.term > reference.term { 0 } else { MOST_LAG };
    let is_ahead = other.committed > reference.committed + allowed_lead;
    let has_separate_quorum = other.has_quorum() && other.leader != reference.leader;
    is_ahead || has_separate_quorum
}

/// Says which cluster an endpoint is in, if it reported that.
fn describe_cluster_of(url: &EtcdUrl, status: &View) -> Option<String> {
    let cluster_id = status.cluster?;
    Some(match &status.members {
        Some(members) => format!(
            "{url} is in cluster {cluster_id}, of {}",
            count(members.len(), "member")
        ),
        None => format!("{url} is in cluster {cluster_id}"),
    })
}

fn describe_request_error(reply: &Answer) -> Option<String> {
    let error = reply.view.as_ref().err()?;
    Some(format!("{}: {error}", reply.url))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::samples::*;

    fn tolerance_with_a_learner(voter_count: u8, live_ids: &[u8]) -> usize {
        let mut members = voters(voter_count);
        members.push(unstarted_learner(99));
        roster(&members, live_ids).may_fail()
    }

    /// Whether a member without a leader, which a one-member cluster at term 2 and index 5 does not list, is a split.
    fn is_split_by_unlisted_member(term: u64, committed_index: u64) -> bool {
        let only_member = changed(up(11, &voters(1)), |status| status.committed = 5);
        let unlisted_member = changed(leaderless(12, &voters(2)), |status| {
            status.term = Some(term);
            status.committed = committed_index;
        });
        ClusterStatus::of(&[only_member, unlisted_member]).is_err()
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
        let new_cluster = up(11, &voters(1));
        let old_cluster = changed(up(12, &voters(3)), |status| status.leader = Some(Id(12)));
        let result = ClusterStatus::of(&[new_cluster, old_cluster]);
        assert!(matches!(result, Err(NoClusterStatus::Split(_))));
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
        let status = ClusterStatus::of(&[leaderless(13, &voters(4)), up(11, &voters(3))]).unwrap();
        assert_eq!(status.seats.len(), 3);
    }
}
