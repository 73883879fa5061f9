//! Decides the next step in joining this host's member to a running etcd cluster.
//!
//! The step follows only from the current state of the cluster and the host. No progress is stored, so a join can
//! resume after an interruption at any point.

use joinwright_model::net::EtcdUrl;
use joinwright_model::numbered_steps;

use crate::etcd::cluster_status::{ClusterStatus, MAX_LAG_ENTRIES, MemberStatus};
use crate::etcd::wal::StoredIds;
use crate::etcd::{Id, Member};

/// The state of etcd on the host that joins.
#[derive(Debug, Clone)]
pub struct JoiningHost {
    pub member_name: String,
    pub peer_url: EtcdUrl,
    /// The ids in the host's write-ahead log, or `None` if it has none.
    pub stored_ids: Option<StoredIds>,
    /// A lower bound for the raft index of the host's data.
    pub min_raft_index: u64,
    /// Whether etcd has left any files, even if only from a failed start.
    pub has_data_files: bool,
    /// Whether etcd.service is running, or keeps trying to start.
    pub is_running_or_starting: bool,
    /// Whether etcd.service is active, which it becomes once etcd is ready.
    pub is_serving: bool,
    pub is_enabled: bool,
    /// The `initial-cluster` in the override, a drop-in that a join adds to etcd.service. `None` if there is no
    /// override.
    pub initial_cluster_override: Option<String>,
    /// For a static pod, the fields above describe its manifest.
    pub is_static_pod: bool,
}

/// What a join does next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JoinStep {
    /// Fail with this error, because joining is not safe.
    Refuse(String),
    /// Remove the member at this host's peer URL, because the host no longer has that member's data.
    RemoveStaleMember(Id),
    /// Wait, for this reason, until the rest of the cluster is ready for a join.
    WaitForCluster(String),
    /// Stop etcd, and move its old data aside.
    MoveDataAside,
    AddLearner,
    /// Override `initial-cluster` with this list of all members.
    SetInitialCluster(String),
    /// Enable and start etcd.service.
    StartEtcd,
    /// Wait, for this reason, until this host's member answers or catches up.
    WaitForMember(String),
    Promote(Id),
    /// Keep etcd from ever starting without its data, by overriding `initial-cluster` with
    /// [`JoiningHost::self_only_initial_cluster`].
    PreventStartWithoutData,
    /// The member votes, and nothing is left to do.
    Done(Id),
}

impl JoiningHost {
    /// Decides the next step.
    ///
    /// `cluster` must have been read before the host's state. Otherwise a member that starts between the two reads
    /// would seem to have lost its data.
    pub fn next_step(&self, cluster: &ClusterStatus) -> JoinStep {
        if !cluster.has_quorum() {
            return JoinStep::WaitForCluster("etcd has no quorum".to_owned());
        }
        if let Some(reason) = self.reason_to_refuse(cluster) {
            return JoinStep::Refuse(reason);
        }
        match cluster.find_by_peer_url(&self.peer_url) {
            None => self.next_step_when_unlisted(cluster),
            Some(listed) => self.next_step_when_listed(cluster, listed),
        }
    }

    /// Returns an `initial-cluster` that lists only this member, which keeps etcd from starting without its data.
    ///
    /// The override also sets `initial-cluster-state` to `existing`, so an etcd that has lost its data cannot create a
    /// new cluster. With no other member listed, it cannot rejoin under its old id with an empty log either.
    pub fn self_only_initial_cluster(&self) -> String {
        format!("{}={}", self.member_name, self.peer_url)
    }

    /// Returns an `initial-cluster` that lists every member.
    ///
    /// The other members are named by their ids: etcd matches them by URL, and learns their names from the raft log.
    fn full_initial_cluster(&self, cluster: &ClusterStatus) -> String {
        let mut entries = Vec::new();
        for member in cluster.members() {
            let name = if member.has_peer_url(&self.peer_url) {
                self.member_name.clone()
            } else {
                member.id.to_string()
            };
            entries.extend(member.peer_urls.iter().map(|url| format!("{name}={url}")));
        }
        entries.join(",")
    }

    /// Returns the member whose data this host has, if that data is from `cluster`.
    fn stored_member_of(&self, cluster: &ClusterStatus) -> Option<Id> {
        let ids = self.stored_ids.filter(|ids| Some(ids.cluster) == cluster.cluster_id)?;
        Some(ids.member)
    }

    /// Returns why a join could lose data or clash with another member, or `None` if it cannot.
    fn reason_to_refuse(&self, cluster: &ClusterStatus) -> Option<String> {
        let stored_member = self.stored_member_of(cluster);

        if let Some(ids) = self.stored_ids
            && stored_member.is_none()
            && self.is_serving
        {
            return Some(format!(
                "this host's etcd is serving another cluster, {}. If nothing needs that cluster, run `systemctl stop \
                 etcd`",
                ids.cluster
            ));
        }

        // An unlisted member has normally been removed, but then it has stopped and is behind the cluster.
        let is_unlisted = stored_member.is_some_and(|id| cluster.find_by_id(id).is_none());
        if is_unlisted && (self.is_serving || self.min_raft_index > cluster.committed_index()) {
            return Some(
                "the cluster does not list this host's member, but that member is still serving or has newer data. \
                 The cluster may be a new, empty one, and this host may have the real data: see `joinwright-agent \
                 etcd status`. To give up this host's data, stop etcd and move the data aside"
                    .to_owned(),
            );
        }

        // The cluster may list this host's member, or its name, under another peer URL.
        for member in cluster.members().filter(|member| !member.has_peer_url(&self.peer_url)) {
            if Some(member.id) == stored_member {
                return Some(format!(
                    "this host has the data of {}. If that member has moved here, run `etcdctl member update {} \
                     --peer-urls {}`",
                    member.label_with_urls(),
                    member.id,
                    self.peer_url
                ));
            }
            if member.name == self.member_name {
                return Some(format!(
                    "etcd already has a member with this host's name: {}. If that member is gone, run \
                     `joinwright-agent etcd remove {}`",
                    member.label_with_urls(),
                    member.id
                ));
            }
        }
        None
    }

    /// Decides the next step while the cluster has no member at this host's peer URL.
    fn next_step_when_unlisted(&self, cluster: &ClusterStatus) -> JoinStep {
        if let Some(learner) = cluster.members().find(|member| member.is_learner) {
            return JoinStep::WaitForCluster(format!(
                "{} is a learner, and only one member can join at a time. If its join was abandoned, run \
                 `joinwright-agent etcd repair`",
                learner.label_with_urls()
            ));
        }
        if self.has_data_files || self.is_running_or_starting {
            return JoinStep::MoveDataAside;
        }
        JoinStep::AddLearner
    }

    /// Decides the next step once the cluster has the member `listed` at this host's peer URL.
    fn next_step_when_listed(&self, cluster: &ClusterStatus, listed: &MemberStatus) -> JoinStep {
        let member = &listed.member;

        let has_members_data = self.stored_member_of(cluster) == Some(member.id);
        if !has_members_data {
            if member.has_started() {
                return JoinStep::RemoveStaleMember(member.id);
            }
            if self.stored_ids.is_some() {
                return JoinStep::MoveDataAside;
            }
            let all_members = self.full_initial_cluster(cluster);
            if self.initial_cluster_override.as_ref() != Some(&all_members) {
                return JoinStep::SetInitialCluster(all_members);
            }
        }
        if !self.is_running_or_starting || !self.is_enabled {
            return JoinStep::StartEtcd;
        }

        let Some(endpoint) = listed.endpoint_status() else {
            if self.is_static_pod {
                let reason = "etcd does not answer on this host yet; see `joinwright-agent check --only pods.system`";
                return JoinStep::WaitForMember(reason.to_owned());
            }
            return JoinStep::WaitForMember(describe_missing_reply(member));
        };
        let has_caught_up = endpoint.has_leader && cluster.lag(listed).is_some_and(|lag| lag <= MAX_LAG_ENTRIES);
        if member.is_learner && has_caught_up {
            return JoinStep::Promote(member.id);
        }
        if !listed.is_live_voter() {
            return JoinStep::WaitForMember("this host's member has not caught up yet".to_owned());
        }

        // Editing a manifest would restart the member.
        if !self.is_static_pod && self.initial_cluster_override != Some(self.self_only_initial_cluster()) {
            return JoinStep::PreventStartWithoutData;
        }
        JoinStep::Done(member.id)
    }
}

/// Says that this host's member does not answer, and what to do about it.
fn describe_missing_reply(member: &Member) -> String {
    if !member.has_started() || member.is_learner {
        return "etcd does not answer on this host yet; see `journalctl -u etcd`".to_owned();
    }
    numbered_steps(
        "etcd does not answer on this host yet. If `journalctl -u etcd` says that `tocommit` is out of range, etcd was \
         started after it had lost its data. To fix that:",
        [
            format!("On this host, run `joinwright-agent etcd remove {}`.", member.id),
            "On this host, run `joinwright-agent etcd join`.".to_owned(),
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::fixtures::*;

    // One number is both a member's id and the last byte of its address: 11 for cp1, 12 for cp2, and so on. 77 is a
    // member that this host once was. The lists such as `&[11, 12]` are the members that answer.

    /// The id of the cluster that the fixtures build.
    const THIS_CLUSTER: u64 = 0xc1;
    const OTHER_CLUSTER: u64 = 0xbad;

    /// The host cp2, with no data and with etcd stopped.
    fn empty_host() -> JoiningHost {
        JoiningHost {
            member_name: "cp2".into(),
            peer_url: "https://192.0.2.12:2380".parse().unwrap(),
            stored_ids: None,
            min_raft_index: 0,
            has_data_files: false,
            is_running_or_starting: false,
            is_serving: false,
            is_enabled: false,
            initial_cluster_override: None,
            is_static_pod: false,
        }
    }

    fn stopped_host(cluster_id: u64, member_id: u64) -> JoiningHost {
        JoiningHost {
            stored_ids: Some(StoredIds {
                cluster: Id(cluster_id),
                member: Id(member_id),
            }),
            has_data_files: true,
            ..empty_host()
        }
    }

    fn running_host(cluster_id: u64, member_id: u64) -> JoiningHost {
        JoiningHost {
            is_running_or_starting: true,
            is_serving: true,
            is_enabled: true,
            ..stopped_host(cluster_id, member_id)
        }
    }

    fn only_cp1() -> ClusterStatus {
        build_cluster_status(&voters(1), &[11])
    }

    fn cp1_and(other: Member, live_ids: &[u8]) -> ClusterStatus {
        build_cluster_status(&[member("cp1", 11), other], live_ids)
    }

    #[track_caller]
    fn assert_refused(step: JoinStep, expected: &str) {
        assert!(
            matches!(&step, JoinStep::Refuse(reason) if reason.contains(expected)),
            "{step:?}"
        );
    }

    #[test]
    fn a_new_member_is_added_as_a_learner_and_given_the_member_list() {
        assert_eq!(empty_host().next_step(&only_cp1()), JoinStep::AddLearner);

        let cluster = cp1_and(unstarted_learner(12), &[11]);
        // cp1 is named by its id, 11, in hexadecimal.
        let all_members = "b=https://192.0.2.11:2380,cp2=https://192.0.2.12:2380".to_owned();
        assert_eq!(
            empty_host().next_step(&cluster),
            JoinStep::SetInitialCluster(all_members)
        );
    }

    #[test]
    fn a_learner_is_promoted_only_once_it_has_caught_up() {
        let host = running_host(THIS_CLUSTER, 12);
        let learner = Member {
            is_learner: true,
            ..member("cp2", 12)
        };
        let mut cluster = cp1_and(learner, &[11, 12]);
        assert_eq!(host.next_step(&cluster), JoinStep::Promote(Id(12)));

        let leader_reply = cluster.member_statuses[0].reply.as_mut().unwrap();
        leader_reply.status.as_mut().unwrap().committed_index = 5000;
        assert!(matches!(host.next_step(&cluster), JoinStep::WaitForMember(_)));
    }

    #[test]
    fn a_voter_is_done_once_it_cannot_start_without_its_data() {
        let mut host = running_host(THIS_CLUSTER, 12);
        let cluster = build_cluster_status(&voters(2), &[11, 12]);
        assert_eq!(host.next_step(&cluster), JoinStep::PreventStartWithoutData);

        host.initial_cluster_override = Some(host.self_only_initial_cluster());
        assert_eq!(host.next_step(&cluster), JoinStep::Done(Id(12)));
    }

    #[test]
    fn data_that_no_member_needs_is_moved_aside() {
        for host in [stopped_host(THIS_CLUSTER, 77), stopped_host(OTHER_CLUSTER, 12)] {
            assert_eq!(host.next_step(&only_cp1()), JoinStep::MoveDataAside);
        }
    }

    #[test]
    fn a_join_is_refused_if_the_hosts_data_may_be_needed() {
        let cluster = only_cp1();
        assert_refused(running_host(OTHER_CLUSTER, 12).next_step(&cluster), "another cluster");
        assert_refused(running_host(THIS_CLUSTER, 77).next_step(&cluster), "the real data");

        let host_ahead = JoiningHost {
            min_raft_index: 100_001,
            ..stopped_host(THIS_CLUSTER, 77)
        };
        assert_refused(host_ahead.next_step(&cluster), "the real data");

        let listed_elsewhere = cp1_and(member("old", 77), &[11]);
        assert_refused(
            stopped_host(THIS_CLUSTER, 77).next_step(&listed_elsewhere),
            "member update 4d", // 77 in hexadecimal
        );
    }

    #[test]
    fn a_member_whose_host_has_lost_its_data_is_stale() {
        let cluster = build_cluster_status(&voters(3), &[11, 13]);
        assert_eq!(empty_host().next_step(&cluster), JoinStep::RemoveStaleMember(Id(12)));
    }

    #[test]
    fn a_join_waits_while_another_member_is_a_learner() {
        let cluster = cp1_and(unstarted_learner(13), &[11]);
        let step = stopped_host(THIS_CLUSTER, 77).next_step(&cluster);
        assert!(matches!(step, JoinStep::WaitForCluster(_)));
    }
}
