use joinwright_model::names::EtcdMode;

use crate::checks::prelude::*;
use crate::host::network::cni_links::is_cni_link;
use crate::kube::kubeadm::KUBELET_CLIENT;

pub const CHECK: Check = Check {
    id: "join.leftovers",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "Nothing is left from an earlier cluster",
    why: "kubeadm refuses to join over an earlier join's files. `kubeadm reset` leaves the CNI's interfaces, whose old \
          addresses keep pods from starting. etcd trusts its data directory over its config, so data from another cluster, \
          such as the one that its package started, keeps the member out of this one.",
    fix: "Run `kubeadm reset` and then `apply`, since the reset removes the CAs; beside an etcd under systemd, add \
           `--skip-phases=remove-etcd-member`. Delete interfaces with `ip link delete`. Move etcd's data aside. `apply` does \
           none of this.",
    preconditions: &[],
    judge,
};

fn files(facts: &Facts) -> Fact<Option<Verdict>> {
    let (expected, found) = (&facts.expected, facts.leftovers()?);
    let skip = if expected.etcd.mode == EtcdMode::Systemd {
        " --skip-phases=remove-etcd-member"
    } else {
        ""
    };
    let then = if expected.has_bundle() {
        ", and then `joinwright-agent apply`"
    } else {
        ""
    };
    let advice = format!("If the host is no longer part of that cluster, run `kubeadm reset{skip}`{then}.");
    // An administrator may keep a kubeconfig on a worker.
    let stops_kubeadm =
        |path: &String| path != KUBELET_CLIENT && (expected.is_control_plane() || !path.ends_with("admin.conf"));
    Ok((!found.is_empty()).then(|| {
        Verdict::fail_or_warn(
            found.iter().any(stops_kubeadm),
            "an earlier join has left files",
            advice,
        )
        .citing(found.iter().map(|path| format!("{path} exists")))
    }))
}

fn interfaces(facts: &Facts) -> Fact<Option<Verdict>> {
    let links = facts.links()?;
    let names: Vec<_> = links
        .interfaces
        .iter()
        .filter(|name| is_cni_link(name))
        .take(10)
        .collect();
    let address = |name: &str| {
        links
            .addresses
            .iter()
            .find(|own| own.interface == name && joinwright_model::net::unusable_because(own.net.addr()).is_none())
    };
    let describe =
        |name: &&String| address(name).map_or(format!("{name} exists"), |own| format!("{name} has {}", own.net));
    Ok(names.first().map(|first| {
        let advice = format!("Run `ip link delete` on each, as in `ip link delete {first}`, or reboot.");
        Verdict::fail_or_warn(
            address("cni0").is_some(),
            "an earlier cluster has left network interfaces",
            advice,
        )
        .citing(names.iter().map(describe))
    }))
}

fn stacked_data(facts: &Facts, folder: &str) -> Fact<Option<Verdict>> {
    let data = facts.etcd_data()?;
    if data.entries.iter().all(|name| name == "lost+found") {
        let advice = "Run `rmdir` on it; `mklost+found` makes it again after the join.";
        let summary = format!("{folder} holds only lost+found, which is no data, but kubeadm stops at it");
        // Later releases have not been tried.
        let verdict = Verdict::fail_or_warn(facts.release().minor <= 34, summary, advice);
        return Ok((!data.entries.is_empty()).then_some(verdict));
    }
    Ok(Some(
        Verdict::fail(
            format!("{folder} is not empty, and kubeadm needs it so"),
            "Move its contents aside.",
        )
        .because(data.stored.map(|stored| stored.cluster).map_or_else(
            || format!("it holds {}", join(&data.entries, ", ")),
            |id| format!("it holds data of the etcd cluster {id}"),
        )),
    ))
}

fn systemd_data(facts: &Facts, folder: &str) -> Fact<Option<Verdict>> {
    let etcd = &facts.expected.etcd;
    let (Some(stored), Some(founded)) = (
        facts.etcd_data()?.stored.map(|stored| stored.cluster),
        &etcd.founding_id,
    ) else {
        return Ok(None);
    };
    if stored.to_string() == *founded {
        return Ok(None);
    }
    // A restore from a snapshot gives the cluster another id, and keeps the planned members.
    let views = facts.etcd()?.iter().filter_map(|answer| answer.view.as_ref().ok());
    let has_planned_members = |members: &Vec<crate::etcd::Member>| {
        etcd.members
            .iter()
            .filter(|planned| members.iter().any(|member| member.is_at(&planned.peer_url)))
            .count()
            * 2
            > etcd.members.len()
    };
    if views
        .clone()
        .any(|view| view.cluster == Some(stored) && view.members.as_ref().is_some_and(has_planned_members))
    {
        return Ok(None);
    }
    let advice = "Unless the cluster was restored from a snapshot, stop etcd, move that folder aside, and run `joinwright-agent apply`.";
    Ok(Some(
        Verdict::fail(
            format!("the data directory {folder} belongs to another etcd cluster"),
            advice,
        )
        .because(format!(
            "its log is of cluster {stored}, and the plan's members found cluster {founded}"
        )),
    ))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let expected = &facts.expected;
    let mut parts = Vec::new();
    if !expected.has_joined() && expected.roles.runs_kubelet() {
        parts.extend([files(facts), interfaces(facts)]);
    }
    match (&expected.etcd.data_dir, expected.etcd.mode) {
        (Some(folder), EtcdMode::Systemd) => parts.push(systemd_data(facts, folder.as_str())),
        (Some(folder), _) if !expected.has_joined() => parts.push(stacked_data(facts, folder.as_str())),
        _ => {}
    }
    let fine = if parts.is_empty() {
        Verdict::skip("the node has joined")
    } else {
        Verdict::pass("nothing is left from an earlier cluster")
    };
    Ok(fine.unless(parts.into_iter().filter_map(Verdict::of_part)))
}
