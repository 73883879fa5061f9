//! Which member is provably gone, and whether the cluster can spare one.

use std::time::Duration;

use joinwright_model::{count, join};

use crate::etcd::Id;
use crate::etcd::data_report::EtcdDataReport;
use crate::etcd::roster::{ClusterStatus, MemberStatus, quorum_of};

/// Where no agent can say that its host is not joining, a learner gets this long to start.
pub const LEARNERS_GRACE: Duration = Duration::from_secs(30);

/// Each with its evidence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fate {
    Alive(Vec<String>),
    Joining(Vec<String>),
    /// A learner that has not had its grace yet.
    Awaited,
    LooksGone(Vec<String>),
    Gone(Vec<String>),
}

/// Two looks, a moment apart. Each look's reads make the leader call every member, so one that it reaches is heard.
pub struct Watch {
    pub earlier: ClusterStatus,
    pub now: ClusterStatus,
}

impl Watch {
    /// Whether `voter` has had a message from `member` in between; `None` if it cannot say.
    fn has_heard(&self, voter: Id, member: Id) -> Option<bool> {
        let metrics = |roster: &ClusterStatus| roster.seat(voter)?.view()?.metrics.clone();
        let (before, after) = (metrics(&self.earlier)?, metrics(&self.now)?);
        Some(before.received.get(&member) != after.received.get(&member))
    }

    fn hearer(&self, member: Id) -> Option<&MemberStatus> {
        self.now
            .voters()
            .find(|voter| self.has_heard(voter.member.id, member) == Some(true))
    }

    /// Why it is not proved that no voter reaches `member`.
    fn gap(&self, member: Id) -> Option<String> {
        let leader = self.now.leader.filter(|_| self.now.leader == self.earlier.leader);
        let Some(leader) = leader else {
            return Some("the leader has just changed".to_owned());
        };
        // A voter that nobody hears is as dead as this one.
        let counts = |id: Id| {
            id == leader || self.hearer(id).is_some() || self.now.seat(id).is_some_and(|it| it.view().is_some())
        };
        let silent = self.now.voters().find(|voter| {
            voter.member.id != member && counts(voter.member.id) && self.has_heard(voter.member.id, member).is_none()
        })?;
        let why = silent
            .trouble()
            .unwrap_or_else(|| format!("{} gave no metrics", silent.member.label()));
        Some(format!("not every voter can say whether it reaches it: {why}"))
    }

    /// `testimony` is that of the host at the member's peer address, or why there is none.
    pub fn fate(&self, seat: &MemberStatus, testimony: &Result<EtcdDataReport, String>, watched: Duration) -> Fate {
        let (member, mut evidence) = (&seat.member, Vec::from_iter(seat.trouble()));
        let with = |mut evidence: Vec<String>, line: String| {
            evidence.push(line);
            evidence
        };
        if seat.view().is_some() || self.earlier.seat(member.id).is_some_and(|seat| seat.view().is_some()) {
            return Fate::Alive(evidence);
        }
        if let Some(voter) = self.hearer(member.id) {
            return Fate::Alive(with(evidence, format!("{} still hears from it", voter.member.label())));
        }
        if self.now.leader == Some(member.id) {
            return Fate::Alive(with(evidence, "the others name it as their leader".to_owned()));
        }
        if let Some(gap) = self.gap(member.id) {
            return Fate::LooksGone(with(evidence, gap));
        }
        evidence.push("no voter hears from it".to_owned());
        let attested = match testimony {
            Ok(EtcdDataReport { is_joining: true, .. }) => {
                return Fate::Joining(with(evidence, "`kubeadm join` is running on its host".to_owned()));
            }
            Ok(EtcdDataReport {
                holdings,
                doubts,
                searched,
                ..
            }) => {
                if let Some(holding) = holdings.iter().find(|holding| holding.stored.member == member.id) {
                    return Fate::LooksGone(with(
                        evidence,
                        format!("its host still holds its data, in {}", holding.folder),
                    ));
                }
                match doubts.first() {
                    Some(doubt) => Err(format!("its host cannot tell whether it holds its data: {doubt}")),
                    None => Ok(format!(
                        "its host attests that it holds no data for it, in {}",
                        join(searched, " or ")
                    )),
                }
            }
            Err(why) => Err(format!("its host gives no word: {why}")),
        };
        match (attested, member.has_started(), member.is_learner) {
            (_, false, false) => Fate::LooksGone(with(
                evidence,
                "a voter that was added may be about to start".to_owned(),
            )),
            (Ok(word), ..) => Fate::Gone(with(evidence, word)),
            (Err(why), true, _) => Fate::LooksGone(with(evidence, why)),
            (Err(_), false, true) if watched < LEARNERS_GRACE => Fate::Awaited,
            (Err(_), false, true) => Fate::Gone(with(
                evidence,
                format!(
                    "it has no vote, and did not start within {} s",
                    LEARNERS_GRACE.as_secs()
                ),
            )),
        }
    }
}

/// Why `target` must not be removed now.
pub fn objection(roster: &ClusterStatus, target: &MemberStatus) -> Option<String> {
    let troubles = |but: Id| {
        let lines = roster
            .voters()
            .filter(|seat| seat.member.id != but)
            .filter_map(MemberStatus::trouble);
        lines.map(|line| format!("\n  - {line}")).collect::<String>()
    };
    if !roster.has_quorum() {
        return Some(format!("etcd has no quorum{}", troubles(Id::default())));
    }
    if target.member.is_learner {
        return None;
    }
    let is_dead = |seat: &MemberStatus| seat.member.has_started() && seat.answer.is_some() && seat.view().is_none();
    if let Some(learner) = roster
        .seats
        .iter()
        .find(|seat| seat.member.is_learner && !is_dead(seat))
    {
        return Some(format!(
            "a join is in progress: {} is a learner",
            learner.member.label_with_urls()
        ));
    }
    let rest = roster.voters().filter(|seat| seat.member.id != target.member.id);
    let (voters, live) = (rest.clone().count(), rest.filter(|seat| seat.is_live()).count());
    match quorum_of(voters) {
        _ if voters == 0 => Some(format!("{} is the last voter", target.member.label())),
        needed if live < needed => Some(format!(
            "the rest would have no quorum: {} would remain, {needed} must be live, and {live} proved so{}",
            count(voters, "voter"),
            troubles(target.member.id)
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::etcd::Member;
    use crate::etcd::data_report::Holding;
    use crate::etcd::samples::*;
    use crate::etcd::wal::Stored;

    /// The leader hears from `heard`.
    fn watch(members: &[Member], live: &[u8], heard: &[u8]) -> Watch {
        let mut answers = answers(members, live);
        answers[0] = measured(answers[0].clone(), |metrics| {
            metrics.received = heard.iter().map(|id| (Id((*id).into()), 1.0)).collect()
        });
        Watch {
            earlier: roster(members, live),
            now: ClusterStatus::of(&answers).unwrap(),
        }
    }

    fn fate(watch: &Watch, id: u64, testimony: Result<EtcdDataReport, String>, seconds: u64) -> String {
        format!(
            "{:?}",
            watch.fate(
                watch.now.seat(Id(id)).unwrap(),
                &testimony,
                Duration::from_secs(seconds)
            )
        )
    }

    fn holding(member: u64) -> EtcdDataReport {
        let stored = Stored {
            cluster: Id(0xc1),
            member: Id(member),
        };
        EtcdDataReport {
            holdings: vec![Holding {
                folder: "/d".into(),
                stored,
            }],
            ..EtcdDataReport::default()
        }
    }

    #[test]
    fn only_an_attestation_proves_a_member_gone() {
        let silent = watch(&voters(3), &[11, 12], &[12]);
        let unmounted = EtcdDataReport {
            doubts: vec!["not mounted".into()],
            ..EtcdDataReport::default()
        };
        let joining = EtcdDataReport {
            is_joining: true,
            ..EtcdDataReport::default()
        };
        for (testimony, expected) in [
            (Ok(EtcdDataReport::default()), "Gone"),
            (Ok(holding(99)), "Gone"),
            (Ok(holding(13)), "LooksGone"),
            (Ok(unmounted), "LooksGone"),
            (Err("down".into()), "LooksGone"),
            (Ok(joining), "Joining"),
        ] {
            assert!(
                fate(&silent, 13, testimony.clone(), 999).starts_with(expected),
                "{testimony:?}"
            );
        }
    }

    #[test]
    fn no_attestation_outweighs_a_voter() {
        let empty = || Ok(EtcdDataReport::default());
        assert!(fate(&watch(&voters(3), &[11, 12], &[12, 13]), 13, empty(), 0).starts_with("Alive"));
        assert!(fate(&watch(&voters(5), &[11, 12, 13], &[12, 13, 14]), 15, empty(), 0).contains("not every voter"));
        assert!(fate(&watch(&voters(5), &[11, 12, 13], &[12, 13]), 15, empty(), 0).starts_with("Gone"));
    }

    #[test]
    fn of_those_that_never_started_only_a_learner_goes() {
        let with = |is_learner| {
            watch(
                &[
                    voters(2),
                    vec![Member {
                        is_learner,
                        ..unstarted_learner(99)
                    }],
                ]
                .concat(),
                &[11, 12],
                &[12],
            )
        };
        assert_eq!(fate(&with(true), 99, Err("down".into()), 29), "Awaited");
        assert!(fate(&with(true), 99, Err("down".into()), 30).starts_with("Gone"));
        assert!(fate(&with(true), 99, Ok(EtcdDataReport::default()), 0).starts_with("Gone"));
        assert!(fate(&with(false), 99, Ok(EtcdDataReport::default()), 30).starts_with("LooksGone"));
    }

    #[test]
    fn a_learner_holds_up_the_removal_of_a_voter() {
        let roster = roster(&[voters(3), vec![unstarted_learner(99)]].concat(), &[11, 12, 13]);
        assert!(
            objection(&roster, roster.seat(Id(13)).unwrap())
                .unwrap()
                .contains("a join is in progress")
        );
        assert_eq!(objection(&roster, roster.seat(Id(99)).unwrap()), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn a_voter_may_go_exactly_if_most_of_the_rest_are_live(is_live in prop::collection::vec(any::<bool>(), 0..7), target in 0..7usize) {
            let is_live = [vec![true], is_live].concat();
            let live: Vec<_> = (11..).zip(&is_live).filter(|(_, is_live)| **is_live).map(|(last, _)| last).collect();
            let (roster, target) = (roster(&voters(is_live.len() as u8), &live), target % is_live.len());
            let survivors = live.len() - usize::from(is_live[target]);
            prop_assert_eq!(objection(&roster, &roster.seats[target]).is_none(), survivors * 2 > is_live.len() - 1);
        }
    }
}
