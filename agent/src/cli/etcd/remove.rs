//! `etcd remove`: removes the member that the user names, whether it is running or not.

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_model::join;

use super::removal_plan::{MemberEntry, MemberState, RemovalOptions, RemovalPlan, execute_plan, require_quorum};
use crate::etcd::cluster_status::{ClusterStatus, MemberStatus};
use crate::etcd::membership::removal_executor::MemberRemover;
use crate::etcd::{Id, Member};

#[derive(clap::Args)]
pub struct Arguments {
    /// The member's name, or its id in hex
    #[arg(value_name = "NAME|ID")]
    member: String,
    #[command(flatten)]
    pub options: RemovalOptions,
}

/// Finds the member, asks for confirmation, and removes it.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let cluster = arguments.options.connection.resolve_expected()?.etcd_cluster()?;
    let status = cluster.query_status()?;
    require_quorum(&status)?;

    let target = find_member(&status, &arguments.member)?;
    let plan = RemovalPlan {
        to_remove: vec![plan_entry(target)],
        to_keep: Vec::new(),
    };

    // The user has named this member, so no proof is needed that it is gone.
    let needs_proof_that_member_is_gone = false;
    let remover = MemberRemover::new(&cluster, needs_proof_that_member_is_gone);
    execute_plan(plan, &status, remover, &arguments.options.confirmation)
}

/// Describes the member's state, and what its removal leaves for the user to do.
fn plan_entry(target: &MemberStatus) -> MemberEntry {
    let advice = "Its data stays on its host. Stop etcd there, and take the node out of the cluster file.".to_owned();
    if target.endpoint_status().is_some() {
        let warning = "it is alive; its etcd will stop, and so will any API server that uses only this member";
        return MemberEntry::new(
            &target.member,
            MemberState::Alive,
            vec![warning.to_owned()],
            Some(advice),
        );
    }
    let problem = target.describe_problem().unwrap_or_default();
    MemberEntry::new(&target.member, MemberState::LooksGone, vec![problem], Some(advice))
}

/// Finds the one member with this name or complete id. Fails if the text is one member's name and another's id.
fn find_member<'a>(status: &'a ClusterStatus, name_or_id: &str) -> Result<&'a MemberStatus> {
    let matching: Vec<&MemberStatus> = status
        .member_statuses
        .iter()
        .filter(|candidate| has_name_or_id(&candidate.member, name_or_id))
        .collect();

    match matching[..] {
        [only_match] => Ok(only_match),
        [] => {
            let all_members = join(status.members().map(Member::label), ", ");
            Err(bad_input(format!(
                "etcd has no member {name_or_id:?}. It has {all_members}"
            )))
        }
        _ => {
            let labels = join(matching.iter().map(|candidate| candidate.member.label()), " and ");
            Err(bad_input(format!(
                "{name_or_id:?} matches {labels}. Name one by its id"
            )))
        }
    }
}

fn has_name_or_id(member: &Member, name_or_id: &str) -> bool {
    // A member that has never started has an empty name.
    let has_name = !name_or_id.is_empty() && member.name == name_or_id;
    has_name || Id::from_hex(name_or_id) == Some(member.id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::fixtures::*;

    /// Looks a member up in a cluster where "b" is both a name and, in hex, the id of cp1.
    fn find_id(name_or_id: &str) -> Result<u64, String> {
        let members = [
            member("cp1", 11),
            member("b", 12),
            member("cp3", 0xd1),
            unstarted_learner(14),
        ];
        let status = build_cluster_status(&members, &[11]);
        match find_member(&status, name_or_id) {
            Ok(found) => Ok(found.member.id.0),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn a_member_is_found_by_its_name_or_its_id_in_hex() {
        assert_eq!(find_id("cp1"), Ok(11));
        assert_eq!(find_id("00D1"), Ok(0xd1));
        assert_eq!(find_id("e"), Ok(14));
    }

    #[test]
    fn an_ambiguous_or_shortened_name_or_id_is_refused() {
        assert!(find_id("b").unwrap_err().contains("matches b (c) and cp1 (b)"));
        for shortened in ["d", "", "cp"] {
            assert!(find_id(shortened).unwrap_err().contains("no member"));
        }
    }
}
