//! One look at the cluster: its members, each with what it answered.

use joinwright_model::net::EtcdUrl;
use joinwright_model::{count, join};

use super::view::{Answer, View};
use super::{Id, Member};

/// A member that is this many entries behind is not merely busy.
pub const MOST_LAG: u64 = 1000;

#[derive(Debug, Clone)]
pub struct MemberStatus {
    pub member: Member,
    /// `None` if none of its addresses is ours to ask, or it has none yet.
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone)]
pub struct ClusterStatus {
    pub cluster: Option<Id>,
    pub leader: Option<Id>,
    pub seats: Vec<MemberStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NoClusterStatus {
    Silent,
    /// With a line for each endpoint.
    Split(Vec<String>),
    Unlisted,
}

impl std::fmt::Display for NoClusterStatus {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Silent => "no etcd endpoint answers",
            Self::Split(_) => "the endpoints belong to different etcd clusters",
            Self::Unlisted => "no endpoint that answers lists the members: each is a learner, or its gateway is off",
        })
    }
}

pub fn views(answers: &[Answer]) -> Vec<(&EtcdUrl, &View)> {
    answers
        .iter()
        .filter_map(|answer| Some((&answer.url, answer.view.as_ref().ok()?)))
        .collect()
}

pub fn quorum_of(voters: usize) -> usize {
    voters / 2 + 1
}

/// A founding member that has lost its data founds a second cluster with the same id, which only its members betray.
fn are_apart(a: &View, b: &View) -> bool {
    let lacks_b = a
        .members
        .as_ref()
        .is_some_and(|members| members.iter().all(|member| member.id != b.member));
    // A member that was removed is never ahead, but for the moment between two answers.
    let b_is_ahead = b.committed > a.committed + if b.term > a.term { 0 } else { MOST_LAG };
    a.cluster.zip(b.cluster).is_some_and(|(a, b)| a != b)
        || (a.has_quorum() && lacks_b && (b_is_ahead || b.has_quorum() && a.leader != b.leader))
}

impl MemberStatus {
    pub fn view(&self) -> Option<&View> {
        self.answer
            .as_ref()?
            .view
            .as_ref()
            .ok()
            .filter(|view| view.member == self.member.id)
    }

    pub fn url(&self) -> Option<&EtcdUrl> {
        self.answer.as_ref().map(|answer| &answer.url)
    }

    /// A voter that has just served a linearizable read: so it reaches the leader, and is up to date.
    pub fn is_live(&self) -> bool {
        !self.member.is_learner && self.view().is_some_and(View::has_quorum)
    }

    /// Why it is not known to be part of a quorum.
    pub fn trouble(&self) -> Option<String> {
        let reason = match (&self.answer, self.view()) {
            (_, Some(view)) => format!("serves no read: {}", view.read_trouble.as_ref()?),
            _ if !self.member.has_started() => "has never started".to_owned(),
            (
                Some(Answer {
                    url,
                    view: Err(trouble),
                }),
                _,
            ) => format!("does not answer at {url}: {trouble}"),
            (Some(Answer { url, .. }), _) => format!("has another member answering at {url}"),
            (None, _) => {
                format!(
                    "is not asked, since {} is not among the endpoints",
                    join(&self.member.client_urls, ", ")
                )
            }
        };
        Some(format!("{} {reason}", self.member.label()))
    }
}

impl ClusterStatus {
    pub fn of(answers: &[Answer]) -> Result<Self, NoClusterStatus> {
        let views = views(answers);
        if views.iter().any(|(_, a)| views.iter().any(|(_, b)| are_apart(a, b))) {
            let line = |(url, view): &(&EtcdUrl, &View)| {
                let size = view
                    .members
                    .as_ref()
                    .map_or(String::new(), |all| format!(", of {}", count(all.len(), "member")));
                Some(format!("{url} is in cluster {}{size}", view.cluster?))
            };
            return Err(NoClusterStatus::Split(views.iter().filter_map(line).collect()));
        }
        let mut by_trust: Vec<_> = views.iter().map(|(_, view)| *view).collect();
        by_trust.sort_by_key(|view| std::cmp::Reverse((view.has_quorum(), view.term, view.committed)));
        let members = by_trust.iter().find_map(|view| view.members.as_ref());
        let members = members.ok_or(if views.is_empty() {
            NoClusterStatus::Silent
        } else {
            NoClusterStatus::Unlisted
        })?;
        let seat = |member: &Member| {
            let own = answers
                .iter()
                .find(|answer| answer.view.as_ref().is_ok_and(|view| view.member == member.id));
            let answer = own.or_else(|| answers.iter().find(|answer| member.serves(&answer.url)));
            MemberStatus {
                member: member.clone(),
                answer: answer.cloned(),
            }
        };
        let mut seats: Vec<_> = members.iter().map(seat).collect();
        seats.sort_by_key(|seat| (seat.member.name.is_empty(), seat.member.name.clone(), seat.member.id));
        let (cluster, leader) = (
            by_trust.iter().find_map(|view| view.cluster),
            by_trust.iter().find_map(|view| view.leader),
        );
        Ok(Self { cluster, leader, seats })
    }

    pub fn seat(&self, id: Id) -> Option<&MemberStatus> {
        self.seats.iter().find(|seat| seat.member.id == id)
    }

    pub fn at(&self, peer_url: &EtcdUrl) -> Option<&MemberStatus> {
        self.seats.iter().find(|seat| seat.member.is_at(peer_url))
    }

    pub fn label(&self, id: Id) -> String {
        self.seat(id)
            .map_or_else(|| format!("the member {id}"), |seat| seat.member.label())
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.seats.iter().map(|seat| &seat.member)
    }

    pub fn voters(&self) -> impl Iterator<Item = &MemberStatus> + Clone {
        self.seats.iter().filter(|seat| !seat.member.is_learner)
    }

    pub fn live(&self) -> impl Iterator<Item = &MemberStatus> + Clone {
        self.seats.iter().filter(|seat| seat.is_live())
    }

    /// One read proves it, even if this host can ask no other member.
    pub fn has_quorum(&self) -> bool {
        self.live().next().is_some()
    }

    /// Of those that are proved live.
    pub fn may_fail(&self) -> usize {
        self.live().count().saturating_sub(quorum_of(self.voters().count()))
    }

    pub fn troubles(&self) -> impl Iterator<Item = String> {
        self.voters().filter_map(MemberStatus::trouble)
    }

    pub fn committed(&self) -> u64 {
        self.seats
            .iter()
            .filter_map(|seat| Some(seat.view()?.committed))
            .max()
            .unwrap_or(0)
    }

    /// How many committed entries it has yet to apply.
    pub fn lag(&self, seat: &MemberStatus) -> Option<u64> {
        Some(self.committed().saturating_sub(seat.view()?.applied))
    }

    pub fn describe_quorum(&self) -> String {
        let (live, voters) = (self.live().count(), count(self.voters().count(), "voter"));
        match self.may_fail() {
            _ if !self.has_quorum() => format!("none of {voters} proves a quorum"),
            0 if self
                .voters()
                .any(|seat| seat.answer.is_none() && seat.member.has_started()) =>
            {
                format!("a quorum holds, with {live} of {voters} proved live and others not asked")
            }
            0 => format!("a quorum holds, with {live} of {voters} live; no more may fail"),
            more => format!("a quorum holds, with {live} of {voters} live; {more} more may fail"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::samples::*;

    #[test]
    fn failures_to_spare_are_counted_among_voters() {
        let spare =
            |number, live: &[u8]| roster(&[voters(number), vec![unstarted_learner(99)]].concat(), live).may_fail();
        assert_eq!(
            [
                spare(1, &[11]),
                spare(3, &[11, 12, 13]),
                spare(3, &[11, 12]),
                spare(5, &[11, 12, 13, 14])
            ],
            [0, 1, 0, 1]
        );
    }

    #[test]
    fn a_second_founding_with_the_same_id_is_a_split() {
        let others = changed(up(12, &voters(3)), |view| view.leader = Some(Id(12)));
        assert!(matches!(
            ClusterStatus::of(&[up(11, &voters(1)), others]),
            Err(NoClusterStatus::Split(_))
        ));
        let beside = |term, committed| {
            let left = changed(leaderless(12, &voters(2)), |it| {
                (it.term, it.committed) = (Some(term), committed)
            });
            ClusterStatus::of(&[changed(up(11, &voters(1)), |it| it.committed = 5), left]).is_err()
        };
        assert_eq!(
            [beside(3, 9), beside(2, 9000), beside(2, 9), beside(70, 4)],
            [true, true, false, false]
        );
    }

    #[test]
    fn the_list_of_a_member_that_is_cut_off_is_not_believed() {
        assert_eq!(
            ClusterStatus::of(&[leaderless(13, &voters(4)), up(11, &voters(3))])
                .unwrap()
                .seats
                .len(),
            3
        );
    }
}
