//! Checks the data directory of this host's etcd member: its permissions, its file system, and whose data it holds.

use joinwright_model::numbered_steps;

use super::common::advise_joining_restored_cluster;
use crate::checks::prelude::*;
use crate::etcd::data_report::DataLocation;
use crate::facts::etcd::local_member::DataDirStorage;
use crate::host::mounts::Mount;

pub const CHECK: Check = Check {
    id: "etcd.data-dir",
    must_pass_in_bootstrap: &[
        Gate::BeforeEtcdInit,
        Gate::BeforeEtcdJoin,
        Gate::BeforeKubeadm,
        Gate::AfterJoin,
    ],
    daemon_schedule: Schedule::EveryTenthRun,
    title: "etcd's data directory holds this member's data, is private, and is on a local disk",
    why: "etcd does not start if it cannot write its files, as happens after a restore by root. If its disk is not mounted, \
          it starts with no data. On tmpfs, it loses its data at a reboot. etcd trusts its data over its config, so the \
          data of another cluster, or of a removed member, keeps it out of this cluster. The check also fails while a \
          restore from a snapshot is unfinished.",
    fix: "The finding says which applies. Correct the owner with `chown -R`, correct the mode with `chmod 700`, or \
          mount the disk. If the data is from another cluster or a removed member, run `joinwright-agent etcd join` \
          on this host, which moves the data aside. For stacked etcd, run `kubeadm reset` instead, and join the node \
          again.",
    preconditions: &[Precondition::RunsEtcd],
    evaluate,
};

/// The types of network and shared file systems. FUSE is matched separately, by its prefix.
const REMOTE_FILE_SYSTEMS: [&str; 7] = ["nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "vboxsf"];

const GROUP_OR_OTHERS_ACCESS: u32 = 0o077;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    if facts.expected.etcd.data_dir.is_none() {
        return Err(FactError::explained_by_check(
            "etcd.config",
            "no systemd unit or static pod says where etcd's data directory is",
        ));
    }
    if let Ok(Some(restore)) = facts.unfinished_restore() {
        let advice = "To finish it, run the same `joinwright-agent etcd restore` or `bootstrap --restore` again. If \
                      the cluster is back without it, that command says what to do.";
        return Ok(Verdict::fail(restore.describe(), advice));
    }
    let data = facts.etcd_data()?;
    let storage = facts.etcd_storage()?;
    let data_dir = &data.dirs.data;

    let mut problems = check_storage(data_dir, storage);
    problems.extend(check_data_in_other_dir(facts));
    problems.extend(check_data_belongs_to_cluster(facts));

    let mut pass = Verdict::pass(match data.stored_ids {
        Some(ids) => format!("{data_dir} holds member {} of cluster {}", ids.member, ids.cluster),
        None => format!("{data_dir} holds no data"),
    });
    if let Some(mount) = &storage.mount {
        pass = pass.with_evidence(format!("it is on {}, mounted at {}", mount.fs_type, mount.mount_point));
    }
    Ok(pass.or_worst_of(problems))
}

/// Checks the directory's disk, owner and mode.
fn check_storage(data_dir: &str, storage: &DataDirStorage) -> Vec<Verdict> {
    if let Some(reason) = &storage.reason_data_may_be_hidden {
        let summary = format!("the disk for {data_dir} is missing");
        return vec![Verdict::fail(summary, "Mount it before etcd starts.").with_evidence(reason)];
    }

    let mut problems = Vec::new();
    let unwritable_files = &storage.unwritable_paths;
    if !unwritable_files.is_empty() {
        let user = &storage.user;
        let summary = format!("etcd runs as the user {user}, who cannot write its data");
        let evidence = unwritable_files
            .iter()
            .map(|(path, owner)| format!("{path} belongs to {owner}"));
        problems
            .push(Verdict::fail(summary, format!("Run `chown -R {user}: {data_dir}`.")).with_evidence_lines(evidence));
    }
    if let Some(mode) = storage.mode
        && mode & GROUP_OR_OTHERS_ACCESS != 0
    {
        problems.push(Verdict::warn(
            format!("{data_dir} has mode {mode:04o}, although it holds every Secret of the cluster"),
            format!("Run `chmod 700 {data_dir}`."),
        ));
    }
    if let Some(mount) = &storage.mount {
        problems.extend(check_file_system(data_dir, mount));
    }
    problems
}

fn check_file_system(data_dir: &str, mount: &Mount) -> Option<Verdict> {
    let fs_type = mount.fs_type.as_str();
    let location = format!("{data_dir} is on {fs_type}");
    let advice = "Put it on a writable local disk.";

    let verdict = if matches!(fs_type, "tmpfs" | "ramfs") {
        Verdict::fail(format!("{location}, which a reboot empties"), advice)
    } else if mount.is_read_only {
        Verdict::fail(format!("{location}, which is mounted read-only"), advice)
    } else if REMOTE_FILE_SYSTEMS.contains(&fs_type) || fs_type.starts_with("fuse") {
        Verdict::warn(
            format!("{location}, where etcd cannot rely on file locks and fsync"),
            advice,
        )
    } else {
        return None;
    };
    Some(verdict.with_evidence(format!("the mount point is {}", mount.mount_point)))
}

/// Reports this member's data if it is in a directory other than the one that the bundle names.
fn check_data_in_other_dir(facts: &Facts) -> Option<Verdict> {
    let DataLocation {
        folder: old_dir,
        stored_ids: old_ids,
    } = facts.misplaced_etcd_data().ok()?.as_ref()?;
    let data = facts.etcd_data().ok()?;
    let bundle_dir = &data.dirs.data;
    let data_dir_key = facts.expected.plan_from_bundle()?.etcd_data_dir_setting_key();
    let revert_setting =
        format!("set {data_dir_key} to {old_dir} in the cluster file, render, and deliver the new bundles");

    let verdict = if data.stored_ids.is_none() {
        Verdict::fail(
            format!("etcd's data is in {old_dir}, but the bundle names {bundle_dir}, which has none"),
            format!("Do not start etcd on {bundle_dir}. To use the existing data, {revert_setting}."),
        )
    } else {
        let goal = format!(
            "If you copied the data yourself, move {old_dir}/member aside. If etcd started empty in {bundle_dir}, go back \
             to the earlier data:"
        );
        let steps = [
            format!("On every member, stop etcd and move {bundle_dir}/member aside."),
            format!("On the machine with the cluster file, {revert_setting}."),
            "On every member, start etcd.".to_owned(),
        ];
        Verdict::fail(
            format!("etcd uses {bundle_dir}, but this member's earlier data is in {old_dir}"),
            numbered_steps(&goal, steps),
        )
    };
    Some(verdict.with_evidence(format!(
        "{old_dir} holds member {} of cluster {}",
        old_ids.member, old_ids.cluster
    )))
}

/// Checks that the data belongs to a current member of the running cluster. That cannot be decided without a quorum,
/// and other checks report a lost quorum.
fn check_data_belongs_to_cluster(facts: &Facts) -> Option<Verdict> {
    let data = facts.etcd_data().ok()?;
    let cluster = facts.etcd_cluster_status().ok()?;
    if !cluster.has_quorum() {
        return None;
    }
    let stored_ids = data.stored_ids?;
    let cluster_id = cluster.cluster_id?;
    let data_dir = &data.dirs.data;

    if stored_ids.cluster != cluster_id {
        if let Ok(Some(marker)) = facts.etcd_restore() {
            let summary = format!("the data in {data_dir} is from before the restore");
            let verdict = Verdict::fail(summary, advise_joining_restored_cluster("On this host"));
            return Some(verdict.with_evidence(marker));
        }
        let summary = format!("the data in {data_dir} belongs to another etcd cluster");
        return Some(unusable_data(summary).with_evidence(format!(
            "its write-ahead log is from cluster {}, but the members are in cluster {cluster_id}",
            stored_ids.cluster
        )));
    }

    let is_current_member = cluster.find_by_id(stored_ids.member).is_some();
    if is_current_member {
        return None;
    }

    // A removed member is never ahead of the cluster that removed it. So if this data is ahead, the running cluster has
    // lost data, and this copy must be kept.
    let is_ahead = facts
        .etcd_min_raft_index()
        .is_ok_and(|index| *index > cluster.committed_index());
    if is_ahead {
        return Some(Verdict::fail(
            format!("the data in {data_dir} is ahead of the running etcd cluster, which does not list this member"),
            "Keep this data: the running cluster may have been started again, empty. To restore, see docs/recovery.md.",
        ));
    }

    let summary = format!("the data in {data_dir} belongs to a member that has been removed");
    Some(unusable_data(summary).with_evidence(format!(
        "its write-ahead log is from member {}, which etcd does not list",
        stored_ids.member
    )))
}

/// The failure for data that keeps this host out of the running cluster.
fn unusable_data(summary: String) -> Verdict {
    let advice = "If etcd runs under systemd, run `joinwright-agent etcd join` on this host, which stops etcd and moves the \
                  data aside. For a stacked member, run `kubeadm reset` on this host, and then join it again.";
    Verdict::fail(summary, advice).explained_by_check("join.leftovers")
}
