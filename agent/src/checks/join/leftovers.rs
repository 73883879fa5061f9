//! Finds files, network interfaces and etcd data that an earlier cluster has left on this host.

use ipnet::IpNet;
use joinwright_model::names::EtcdMode;
use joinwright_model::net::describe_unusable_address;
use joinwright_model::numbered_steps;
use joinwright_model::paths::ETCD_JOIN_CONF;
use joinwright_model::plan::EtcdMember;
use joinwright_model::preflight::folder_is_empty;

use crate::checks::prelude::*;
use crate::etcd::{Id, Member};
use crate::facts::expected::ExpectedState;
use crate::host::network::cni_links::is_cni_link;
use crate::host::network::links::Links;
use crate::kube::kubeadm::KUBELET_CLIENT_CERT;

pub const CHECK: Check = Check {
    id: "join.leftovers",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "Nothing is left from an earlier cluster",
    why: "kubeadm refuses to join if the files of an earlier join exist. `kubeadm reset` leaves the CNI's interfaces, \
          whose old addresses keep pods from starting. etcd trusts its data directory over its config, so the data of \
          another cluster keeps the member out of this one. Installing etcd's package can leave such data, because it \
          may start a cluster of its own.",
    fix: "The agent's `apply` command removes none of these leftovers. If this host is no longer part of the earlier \
          cluster, do whichever steps apply, on this host:\n\
          1. Run `kubeadm reset`. If etcd runs under systemd, add `--skip-phases=remove-etcd-member`.\n\
          2. Delete each interface that the finding names, with `ip link delete NAME`.\n\
          3. Stop etcd, and move its old data aside.\n\
          4. Run `joinwright-agent apply BUNDLE`, which restores the CAs that the reset removed.",
    preconditions: &[],
    evaluate,
};

const MAX_INTERFACES_SHOWN: usize = 10;
/// The newest minor version of kubeadm that is known to refuse a data directory with only lost+found in it. Later ones
/// have not been tried, so for them the check only warns.
const LAST_MINOR_REFUSING_LOST_AND_FOUND: u32 = 34;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;

    let mut results = Vec::new();
    if !expected.has_joined() && expected.roles.runs_kubelet() {
        results.push(check_files(facts));
        results.push(check_interfaces(facts));
    }
    if let Some(data_dir) = &expected.etcd.data_dir {
        if expected.etcd.mode == EtcdMode::Systemd {
            results.push(check_systemd_etcd_data(facts, data_dir.as_str()));
        } else if !expected.has_joined() {
            results.push(check_stacked_etcd_data(facts, data_dir.as_str()));
        }
    }
    if results.is_empty() {
        return Ok(Verdict::skip("the node has joined"));
    }

    let problems = results.into_iter().filter_map(Verdict::problem_or_unknown);
    Ok(Verdict::pass("nothing is left from an earlier cluster").or_worst_of(problems))
}

/// Finds the files of an earlier `kubeadm init` or `kubeadm join`.
fn check_files(facts: &Facts) -> FactResult<Option<Verdict>> {
    let paths = facts.leftover_files()?;
    if paths.is_empty() {
        return Ok(None);
    }

    let is_failure = paths.iter().any(|path| stops_kubeadm(&facts.expected, path));
    let advice = reset_advice(&facts.expected);
    let verdict = Verdict::fail_or_warn(is_failure, "an earlier join has left files", advice);
    Ok(Some(verdict.with_evidence_lines(
        paths.iter().map(|path| format!("{path} exists")),
    )))
}

/// Whether a leftover file keeps kubeadm from joining this node.
fn stops_kubeadm(expected: &ExpectedState, path: &str) -> bool {
    // An administrator may keep a kubeconfig on a worker.
    let is_admin_conf_on_worker = path.ends_with("admin.conf") && !expected.is_control_plane();
    // kubeadm's preflight checks do not look for the kubelet's certificate.
    path != KUBELET_CLIENT_CERT && !is_admin_conf_on_worker
}

fn reset_advice(expected: &ExpectedState) -> String {
    let reset_command = if expected.etcd.mode == EtcdMode::Systemd {
        "kubeadm reset --skip-phases=remove-etcd-member"
    } else {
        "kubeadm reset"
    };
    if !expected.has_bundle() {
        return format!("If this host is no longer part of that cluster, run `{reset_command}`.");
    }
    numbered_steps(
        "If this host is no longer part of that cluster:",
        [
            format!("On this host, run `{reset_command}`."),
            "On this host, run `joinwright-agent apply BUNDLE`.".to_owned(),
        ],
    )
}

/// Finds the network interfaces of a CNI. It is a failure only if the bridge cni0 still has an address.
fn check_interfaces(facts: &Facts) -> FactResult<Option<Verdict>> {
    let links = facts.links()?;
    let names: Vec<_> = links
        .interfaces
        .iter()
        .filter(|name| is_cni_link(name))
        .take(MAX_INTERFACES_SHOWN)
        .collect();
    let Some(first_name) = names.first() else {
        return Ok(None);
    };

    let is_failure = usable_address(links, "cni0").is_some();
    let advice = format!("Delete each interface, as in `ip link delete {first_name}`, or reboot.");
    let evidence = names.iter().map(|name| match usable_address(links, name) {
        Some(address) => format!("{name} has {address}"),
        None => format!("{name} exists"),
    });
    let verdict = Verdict::fail_or_warn(is_failure, "an earlier cluster has left network interfaces", advice);
    Ok(Some(verdict.with_evidence_lines(evidence)))
}

/// The interface's first address that other hosts could use. A link-local address, for example, does not count.
fn usable_address(links: &Links, interface: &str) -> Option<IpNet> {
    links
        .addresses
        .iter()
        .find(|address| address.interface == interface && describe_unusable_address(address.net.addr()).is_none())
        .map(|address| address.net)
}

/// Checks that a stacked member's data directory is empty, as kubeadm requires.
fn check_stacked_etcd_data(facts: &Facts, data_dir: &str) -> FactResult<Option<Verdict>> {
    let data = facts.etcd_data()?;
    if data.entries.is_empty() {
        return Ok(None);
    }

    if data.entries.iter().all(|name| name == "lost+found") {
        let is_failure = facts.kubernetes_version().minor <= LAST_MINOR_REFUSING_LOST_AND_FOUND
            && preflight::is_enforced(&facts.expected, &folder_is_empty(data_dir));
        return Ok(Some(Verdict::fail_or_warn(
            is_failure,
            format!("{data_dir} holds only lost+found, which is no data, but kubeadm needs the directory to be empty"),
            "Remove lost+found with `rmdir`. After the join, `mklost+found` creates it again.",
        )));
    }

    let evidence = match data.stored_ids {
        Some(ids) => format!("it holds data of the etcd cluster {}", ids.cluster),
        None => format!("it holds {}", join(&data.entries, ", ")),
    };
    let summary = format!("{data_dir} is not empty, but kubeadm needs it to be");
    Ok(Some(
        Verdict::fail(summary, "Move its contents aside.").with_evidence(evidence),
    ))
}

/// Checks that the data of a member under systemd is not from another etcd cluster.
fn check_systemd_etcd_data(facts: &Facts, data_dir: &str) -> FactResult<Option<Verdict>> {
    let etcd = &facts.expected.etcd;
    let Some(stored_id) = facts.etcd_data()?.stored_ids.map(|ids| ids.cluster) else {
        return Ok(None);
    };
    let Some(bundle_id) = &etcd.initial_cluster_id else {
        return Ok(None);
    };
    if stored_id.to_string() == *bundle_id {
        return Ok(None);
    }

    // A restore from a snapshot also changes the id. So accept the stored id if it is that of a running cluster which
    // includes most of the bundle's members.
    for reply in facts.etcd_replies()? {
        if let Ok(status) = &reply.status
            && status.cluster_id == Some(stored_id)
            && let Some(members) = &status.members
            && includes_majority_of(members, &etcd.members)
        {
            return Ok(None);
        }
    }

    if is_explained_by_restore(facts, stored_id) {
        return Ok(None);
    }

    let summary = format!("the data directory {data_dir} belongs to another etcd cluster");
    let advice = "Unless the cluster was restored from a snapshot, stop etcd, move that directory aside, and run \
                  `joinwright-agent apply BUNDLE`.";
    Ok(Some(Verdict::fail(summary, advice).with_evidence(format!(
        "its write-ahead log is from cluster {stored_id}, but the initial members in the bundle give the \
         cluster id {bundle_id}"
    ))))
}

/// Whether a restore explains an id other than the bundle's. If the data is outdated, etcd.data-dir reports that.
fn is_explained_by_restore(facts: &Facts, stored_id: Id) -> bool {
    let marker = facts.etcd_restore().ok().and_then(Option::as_ref);
    if marker.is_some_and(|marker| marker.cluster_id == stored_id) {
        return true;
    }
    // Otherwise the only evidence is the override that the agent leaves when it has restored or joined this member.
    let settings = facts.etcd_settings().ok().and_then(Option::as_ref);
    let initial_cluster = settings.and_then(|member| member.config.get("initial-cluster"));
    let was_set_up_by_agent = initial_cluster.is_some_and(|setting| setting.location.path == ETCD_JOIN_CONF);
    let has_quorum = facts.etcd_cluster_status().is_ok_and(|cluster| cluster.has_quorum());
    was_set_up_by_agent && (marker.is_some() || !has_quorum)
}

/// Whether more than half of the bundle's members are among those that etcd lists.
fn includes_majority_of(listed_members: &[Member], bundle_members: &[EtcdMember]) -> bool {
    let is_listed = |wanted: &&EtcdMember| {
        listed_members
            .iter()
            .any(|member| member.has_peer_url(&wanted.peer_url))
    };
    bundle_members.iter().filter(is_listed).count() * 2 > bundle_members.len()
}
