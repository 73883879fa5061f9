//! The next step of a join, from what the cluster and the host show. Nothing is remembered, so it resumes anywhere.

use joinwright_model::join;
use joinwright_model::net::EtcdUrl;

use crate::etcd::Id;
use crate::etcd::roster::{ClusterStatus, MOST_LAG};
use crate::etcd::wal::Stored;

/// The host that joins.
#[derive(Debug, Clone)]
pub struct Joiner {
    pub name: String,
    pub peer_url: EtcdUrl,
    pub stored: Option<Stored>,
    /// An entry that its log has reached at least.
    pub reached: u64,
    /// Also what a failed start has left.
    pub has_files: bool,
    /// Its unit runs, or keeps trying to.
    pub is_started: bool,
    pub is_serving: bool,
    pub is_enabled: bool,
    /// As our own override has it.
    pub initial_cluster: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Refuse(String),
    /// The cluster still lists this host's earlier life.
    Stale(Id),
    /// For the rest of the cluster.
    GiveWay(String),
    SetAside,
    Add,
    Start {
        initial_cluster: Option<String>,
    },
    /// For this host's member.
    Wait(String),
    Promote(Id),
    Seal,
    Done(Id),
}

impl Joiner {
    /// With only itself to ask, an emptied member can neither found a cluster nor come back without its memory.
    pub fn sealed_cluster(&self) -> String {
        format!("{}={}", self.name, self.peer_url)
    }

    /// etcd goes by the URLs, and learns the others' names from the log.
    fn whole_cluster(&self, roster: &ClusterStatus) -> String {
        let entries = roster.members().flat_map(|member| {
            let name = if member.is_at(&self.peer_url) {
                self.name.clone()
            } else {
                member.id.to_string()
            };
            member.peer_urls.iter().map(move |url| format!("{name}={url}"))
        });
        join(entries, ",")
    }

    fn refusal(&self, roster: &ClusterStatus) -> Option<String> {
        let own = self
            .stored
            .filter(|stored| Some(stored.cluster) == roster.cluster)
            .map(|stored| stored.member);
        if let (Some(stored), None, true) = (self.stored, own, self.is_serving) {
            let cluster = stored.cluster;
            return Some(format!(
                "this host's etcd is serving another cluster, {cluster}. If nothing needs that, run `systemctl stop etcd`"
            ));
        }
        // A member that was removed stops, and is behind.
        if own.is_some_and(|own| roster.seat(own).is_none()) && (self.is_serving || self.reached > roster.committed()) {
            return Some(
                "the cluster does not list this host's member, which is still serving or is ahead of it. The cluster may \
                 have been founded again, empty, and this host may have the real data: see `joinwright-agent etcd \
                 status`. To give that data up, stop etcd and move it aside"
                    .to_owned(),
            );
        }
        let elsewhere = roster.members().filter(|member| !member.is_at(&self.peer_url));
        let other = elsewhere
            .into_iter()
            .find(|member| Some(member.id) == own || member.name == self.name)?;
        Some(match Some(other.id) == own {
            true => format!(
                "this host holds the data of {}. If it has moved, run `etcdctl member update {} --peer-urls {}`",
                other.label_with_urls(),
                other.id,
                self.peer_url
            ),
            false => format!(
                "etcd has {} already. If that is gone, run `joinwright-agent etcd remove {}`",
                other.label_with_urls(),
                other.id
            ),
        })
    }

    /// `roster` must have been read before the host, or a member that starts in between would seem to have lost its data.
    pub fn next_step(&self, roster: &ClusterStatus) -> Step {
        if !roster.has_quorum() {
            return Step::GiveWay("etcd has no quorum".to_owned());
        }
        if let Some(reason) = self.refusal(roster) {
            return Step::Refuse(reason);
        }
        let Some(seat) = roster.at(&self.peer_url) else {
            return match roster.members().find(|member| member.is_learner) {
                Some(other) => Step::GiveWay(format!(
                    "{} is a learner, and one joins at a time; `joinwright-agent etcd repair` clears one that was given up",
                    other.label_with_urls()
                )),
                None if self.has_files || self.is_started => Step::SetAside,
                None => Step::Add,
            };
        };
        let (member, is_own) = (&seat.member, |it: Stored| {
            Some(it.cluster) == roster.cluster && it.member == seat.member.id
        });
        let initial_cluster = self.stored.is_none().then(|| self.whole_cluster(roster));
        let has_caught_up = seat.view().is_some_and(|view| view.has_leader) && roster.lag(seat) <= Some(MOST_LAG);
        match self.stored.map(is_own) {
            None | Some(false) if member.has_started() => Step::Stale(member.id),
            Some(false) => Step::SetAside,
            None if initial_cluster != self.initial_cluster => Step::Start { initial_cluster },
            _ if !self.is_started || !self.is_enabled => Step::Start { initial_cluster: None },
            _ if seat.view().is_none() && member.has_started() && !member.is_learner => Step::Wait(format!(
                "etcd has yet to answer here. If `journalctl -u etcd` says that `tocommit` is out of range, it was started \
                 after losing its data: run `joinwright-agent etcd remove {}`, and then join",
                member.id
            )),
            _ if seat.view().is_none() => {
                Step::Wait("etcd has yet to answer here; `journalctl -u etcd` shows how it fares".to_owned())
            }
            _ if member.is_learner && has_caught_up => Step::Promote(member.id),
            _ if !seat.is_live() => Step::Wait("this member has yet to catch up".to_owned()),
            _ if self.initial_cluster != Some(self.sealed_cluster()) => Step::Seal,
            _ => Step::Done(member.id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::Member;
    use crate::etcd::samples::*;

    fn cp2(stored: Option<(u64, u64)>, is_started: bool) -> Joiner {
        Joiner {
            name: "cp2".into(),
            peer_url: "https://192.0.2.12:2380".parse().unwrap(),
            stored: stored.map(|(cluster, member)| Stored {
                cluster: Id(cluster),
                member: Id(member),
            }),
            reached: 0,
            has_files: stored.is_some(),
            is_started,
            is_serving: is_started,
            is_enabled: is_started,
            initial_cluster: None,
        }
    }

    fn beside_cp1(other: Member, live: &[u8]) -> ClusterStatus {
        roster(&[member("cp1", 11), other], live)
    }

    #[test]
    fn a_new_member_is_added_started_and_promoted() {
        assert_eq!(cp2(None, false).next_step(&roster(&voters(1), &[11])), Step::Add);
        let initial_cluster = Some("b=https://192.0.2.11:2380,cp2=https://192.0.2.12:2380".to_owned());
        assert_eq!(
            cp2(None, false).next_step(&beside_cp1(unstarted_learner(12), &[11])),
            Step::Start { initial_cluster }
        );
        let mut learning = beside_cp1(
            Member {
                is_learner: true,
                ..member("cp2", 12)
            },
            &[11, 12],
        );
        assert_eq!(cp2(Some((0xc1, 12)), true).next_step(&learning), Step::Promote(Id(12)));
        learning.seats[0]
            .answer
            .as_mut()
            .unwrap()
            .view
            .as_mut()
            .unwrap()
            .committed = 5000;
        assert!(matches!(
            cp2(Some((0xc1, 12)), true).next_step(&learning),
            Step::Wait(_)
        ));
        let (mut voter, both) = (cp2(Some((0xc1, 12)), true), roster(&voters(2), &[11, 12]));
        assert_eq!(voter.next_step(&both), Step::Seal);
        voter.initial_cluster = Some(voter.sealed_cluster());
        assert_eq!(voter.next_step(&both), Step::Done(Id(12)));
    }

    #[test]
    fn only_data_that_no_member_needs_is_set_aside() {
        let alone = roster(&voters(1), &[11]);
        assert_eq!(cp2(Some((0xc1, 77)), false).next_step(&alone), Step::SetAside);
        assert_eq!(cp2(Some((0xbad, 12)), false).next_step(&alone), Step::SetAside);
        assert!(
            matches!(cp2(Some((0xbad, 12)), true).next_step(&alone), Step::Refuse(why) if why.contains("another cluster"))
        );
        for real in [
            cp2(Some((0xc1, 77)), true),
            Joiner {
                reached: 100_001,
                ..cp2(Some((0xc1, 77)), false)
            },
        ] {
            assert!(matches!(real.next_step(&alone), Step::Refuse(why) if why.contains("the real data")));
        }
        let moved = beside_cp1(member("old", 77), &[11]);
        assert!(
            matches!(cp2(Some((0xc1, 77)), false).next_step(&moved), Step::Refuse(why) if why.contains("member update 4d"))
        );
        assert_eq!(
            cp2(None, false).next_step(&roster(&voters(3), &[11, 13])),
            Step::Stale(Id(12))
        );
        assert!(matches!(
            cp2(Some((0xc1, 77)), false).next_step(&beside_cp1(unstarted_learner(13), &[11])),
            Step::GiveWay(_)
        ));
    }
}
