//! Decides whether an etcd cluster can safely lose a member right now.

use joinwright_model::pluralise;

use crate::etcd::Id;
use crate::etcd::cluster_status::{ClusterStatus, MemberStatus, bullet_list, quorum_size};

/// Returns why `target` must not be removed now, or `None` if it may be.
///
/// Every removal needs a quorum. To remove a voter, no join may be in progress, and a majority of the remaining voters
/// must be live.
pub fn reason_not_to_remove(cluster: &ClusterStatus, target: &MemberStatus) -> Option<String> {
    if !cluster.has_quorum() {
        return Some(format!("etcd has no quorum{}", bullet_list(cluster.voter_problems())));
    }
    if target.member.is_learner {
        return None;
    }
    if let Some(learner) = cluster.member_statuses.iter().find(|member| may_be_joining(member)) {
        let label = learner.member.label_with_urls();
        return Some(format!("a join is in progress: {label} is a learner"));
    }

    let remaining = voters_without(cluster, target.member.id);
    if remaining.is_empty() {
        return Some(format!("{} is the last voter", target.member.label()));
    }

    let needed_count = quorum_size(remaining.len());
    let live_count = remaining.iter().filter(|voter| voter.is_live_voter()).count();
    if live_count < needed_count {
        return Some(format!(
            "the rest would have no quorum: {} would remain, with {live_count} known to be live and {needed_count} \
             needed{}",
            pluralise(remaining.len(), "voter"),
            bullet_list(remaining.iter().filter_map(|voter| voter.describe_problem()))
        ));
    }
    None
}

/// Whether a member is a learner that is not known to be dead.
fn may_be_joining(status: &MemberStatus) -> bool {
    let was_queried = status.reply.is_some();
    let is_dead = status.member.has_started() && was_queried && status.endpoint_status().is_none();
    status.member.is_learner && !is_dead
}

fn voters_without(cluster: &ClusterStatus, id: Id) -> Vec<&MemberStatus> {
    cluster.voters().filter(|voter| voter.member.id != id).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::etcd::fixtures::*;

    #[test]
    fn a_learner_blocks_the_removal_of_a_voter_and_can_itself_be_removed() {
        let mut members = voters(3);
        members.push(unstarted_learner(99));
        // `voters` gives its members the ids 11, 12 and so on.
        let live_ids = [11, 12, 13];
        let cluster = build_cluster_status(&members, &live_ids);

        let voter = cluster.find_by_id(Id(13)).unwrap();
        assert!(
            reason_not_to_remove(&cluster, voter)
                .unwrap()
                .contains("a join is in progress")
        );

        let learner = cluster.find_by_id(Id(99)).unwrap();
        assert_eq!(reason_not_to_remove(&cluster, learner), None);
    }

    /// Whether the voter at `target_index` may be removed from a cluster with one voter for each entry of `is_live`.
    fn may_remove(is_live: &[bool], target_index: usize) -> bool {
        let live_ids: Vec<u8> = (11..)
            .zip(is_live)
            .filter(|(_, live)| **live)
            .map(|(id, _)| id)
            .collect();
        let cluster = build_cluster_status(&voters(is_live.len() as u8), &live_ids);
        reason_not_to_remove(&cluster, &cluster.member_statuses[target_index]).is_none()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(5),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_voter_may_be_removed_exactly_if_most_of_the_rest_are_live(
            is_follower_live in prop::collection::vec(any::<bool>(), 0..7),
            target in 0..7usize,
        ) {
            // The first voter is the leader, and is always live.
            let is_live = [vec![true], is_follower_live].concat();
            let target_index = target % is_live.len();

            let mut remaining = is_live.clone();
            remaining.remove(target_index);
            let live_count = remaining.iter().filter(|live| **live).count();

            prop_assert_eq!(may_remove(&is_live, target_index), live_count * 2 > remaining.len());
        }
    }
}
