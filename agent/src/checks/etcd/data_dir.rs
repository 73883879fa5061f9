use crate::checks::prelude::*;
use crate::etcd::data_report::Holding;
use crate::facts::etcd::own::Home;

pub const CHECK: Check = Check {
    id: "etcd.data-dir",
    gates: &[Gate::EtcdInit, Gate::EtcdJoin, Gate::Kubeadm, Gate::Joined],
    schedule: Schedule::Slow,
    title: "etcd's data directory is its own, private, and on a real disk",
    why: "etcd does not start on files that it cannot write, as a restore by root leaves them. On a disk that is not \
          mounted it starts with no data, and on tmpfs it loses them at a reboot. It trusts the data over its config, so \
          another cluster's data, or a removed member's, keeps it out of this one.",
    fix: "Use `chown -R` and `chmod 700`, and mount the disk. `joinwright-agent etcd join` moves old data aside.",
    preconditions: &[Precondition::EtcdMember],
    judge,
};

fn housing(folder: &str, home: &Home) -> Vec<Verdict> {
    let Home {
        mode,
        user,
        barred,
        mount,
        missing_disk,
    } = home;
    if let Some(why) = missing_disk {
        return vec![
            Verdict::fail(
                format!("the disk for {folder} is missing"),
                "Mount it before etcd starts.",
            )
            .because(why),
        ];
    }
    let barred = (!barred.is_empty()).then(|| {
        Verdict::fail(
            format!("etcd runs as {user}, who cannot write its data"),
            format!("Run `chown -R {user}: {folder}`."),
        )
        .citing(barred.iter().map(|(path, owner)| format!("{path} belongs to {owner}")))
    });
    let open = mode.filter(|mode| mode & 0o077 != 0).map(|mode| {
        Verdict::warn(
            format!("{folder} has mode {mode:04o}, and holds every Secret"),
            format!("Run `chmod 700 {folder}`."),
        )
    });
    let disk = mount.as_ref().and_then(|mount| {
        let (fails, what) = match mount.kind.as_str() {
            "tmpfs" | "ramfs" => (true, "which a reboot empties"),
            _ if mount.is_read_only => (true, "which is mounted read-only"),
            "nfs" | "nfs4" | "cifs" | "smb3" | "ceph" | "9p" | "vboxsf" => {
                (false, "whose locks and syncs etcd cannot rely on")
            }
            kind if kind.starts_with("fuse") => (false, "whose locks and syncs etcd cannot rely on"),
            _ => return None,
        };
        let verdict = Verdict::fail_or_warn(
            fails,
            format!("{folder} is on {}, {what}", mount.kind),
            "Give it a writable local disk.",
        );
        Some(verdict.because(format!("the mount point is {}", mount.point)))
    });
    [barred, open, disk].into_iter().flatten().collect()
}

/// Nothing can be said while no quorum answers; other checks report that.
fn foreign(facts: &Facts) -> Option<Verdict> {
    let (data, roster) = (
        facts.etcd_data().ok()?,
        facts.roster().ok().filter(|roster| roster.has_quorum())?,
    );
    let (stored, cluster) = (data.stored?, roster.cluster?);
    let (whose, evidence) = match roster.seat(stored.member) {
        _ if stored.cluster != cluster => (
            "another etcd cluster",
            format!(
                "its log is of cluster {}, and the members are in {cluster}",
                stored.cluster
            ),
        ),
        None if facts.etcd_reached().is_ok_and(|reached| *reached > roster.committed()) => {
            let summary = format!(
                "the data in {} is ahead of a cluster that does not list it",
                data.folders.data
            );
            let advice = "Keep it: the cluster may have been founded again, empty. docs/etcd.md says how to restore.";
            return Some(Verdict::fail(summary, advice));
        }
        None => (
            "a member that has been removed",
            format!("its log is of {}, which etcd does not list", stored.member),
        ),
        Some(_) => return None,
    };
    let advice =
        "Stop etcd. To join again, run `joinwright-agent etcd join`, or for a stacked member `kubeadm reset` first.";
    let verdict =
        Verdict::fail(format!("the data in {} belongs to {whose}", data.folders.data), advice).because(evidence);
    Some(Verdict {
        blocked_by: Some("join.leftovers"),
        ..verdict
    })
}

/// The member's data lies in another folder than the planned one.
fn misplaced(facts: &Facts) -> Option<Verdict> {
    let Holding { folder, stored } = facts.misplaced_etcd_data().ok()?.as_ref()?;
    let data = facts.etcd_data().ok()?;
    let planned = &data.folders.data;
    let key = facts.expected.plan()?.data_dir_key();
    let go_back = format!("set {key} to {folder} in the cluster file, render, and deliver");
    let verdict = if data.stored.is_none() {
        Verdict::fail(
            format!("etcd's data lies in {folder}, and the bundle names {planned}, which has none"),
            format!("Do not start etcd on {planned}. To go back to the data, {go_back}."),
        )
    } else {
        Verdict::fail(
            format!("etcd runs on {planned}, and this member's earlier data lies in {folder}"),
            format!(
                "If etcd was started empty there: on every member, stop etcd and move {planned}/member aside; {go_back}; \
                 and start etcd. If you copied the data yourself, move {folder}/member aside."
            ),
        )
    };
    Some(verdict.because(format!(
        "{folder} holds member {} of cluster {}",
        stored.member, stored.cluster
    )))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    if facts.expected.etcd.data_dir.is_none() {
        return Err(FactError::after(
            "etcd.config",
            "no unit or static pod says where etcd's data directory is",
        ));
    }
    let (data, home) = (facts.etcd_data()?, facts.etcd_home()?);
    let holds = data.stored.map_or("holds no data".to_owned(), |it| {
        format!("holds member {} of cluster {}", it.member, it.cluster)
    });
    let mut problems = housing(&data.folders.data, home);
    problems.extend(misplaced(facts));
    problems.extend(foreign(facts));
    let on = home
        .mount
        .as_ref()
        .map(|mount| format!("it is on {}, mounted at {}", mount.kind, mount.point));
    Ok(Verdict::pass(format!("{} {holds}", data.folders.data))
        .citing(on)
        .unless(problems))
}
