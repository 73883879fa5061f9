//! Checks that the network plugin (CNI) has written the files that pods on this node need.

use joinwright_model::cni::CniName;
use joinwright_model::text_file::TextFile;
use serde_json::Value as Json;

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::host::network::cni_files::{FLANNEL_SUBNET_FILE, list_plugins};
use crate::host::network::cni_links::is_cni_link;
use crate::host::network::links::Links;
use crate::logs::Failure;

pub const CHECK: Check = Check {
    id: "cluster.cni",
    must_pass_in_bootstrap: Gate::BEFORE_AND_AFTER_KUBEADM,
    daemon_schedule: Schedule::EveryRun,
    title: "The network plugin has set this node up",
    why: "Without the CNI plugin's config in /etc/cni/net.d, the Node is not Ready. Flannel's config survives a \
          reboot but its file /run/flannel/subnet.env does not, so the Node can be Ready while no pod starts. On a \
          node that has never had a plugin this check only warns, unless the cluster file has `bootstrap` install \
          it.",
    fix: "Install the plugin. If it is installed, read the log of its pod on this node; the pod may be unable to pull its \
          image.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::HasJoined],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let cni_files = facts.cni_files()?;
    let Some(config_file) = &cni_files.config else {
        return check_without_config(facts);
    };
    let path = &config_file.path;

    if let Err(error) = serde_json::from_str::<Json>(&config_file.text) {
        let verdict = Verdict::fail(
            format!("{path} is not valid JSON, and the container runtime uses it because it is the first CNI config"),
            "Delete it, and restart the network plugin's pod on this node.",
        );
        return Ok(verdict.with_evidence(error));
    }
    if let Some(failure) = find_load_error(facts) {
        let advice = "Correct what the message names. If that is in containerd's own config, restart containerd.";
        let verdict = Verdict::fail("the container runtime has loaded no CNI config", advice).quoting(&failure);
        return Ok(verdict.with_evidence(format!("there is {path}")).retryable());
    }

    if uses_default_flannel_subnet_file(config_file) && !cni_files.has_flannel_subnet {
        let summary = format!("Flannel has not written {FLANNEL_SUBNET_FILE}, so no pod can start");
        let advice = "Read the log of the kube-flannel pod on this node. Its image may be missing, or the Node may have no \
                      pod subnet.";
        let verdict = Verdict::fail(summary, advice).with_evidence(format!("{path} uses Flannel"));
        return Ok(verdict.retryable());
    }
    Ok(Verdict::pass(format!("the container runtime uses {path}")))
}

/// Returns the runtime's own reason for not loading the config.
fn find_load_error(facts: &Facts) -> Option<Failure> {
    let error = facts.cni_load_error().ok()?.as_ref()?;
    Some(facts.quote_runtime_error(error))
}

fn uses_default_flannel_subnet_file(config: &TextFile) -> bool {
    let is_default_flannel = |plugin: &Json| plugin["type"] == "flannel" && plugin["subnetFile"].is_null();
    list_plugins(config).iter().any(is_default_flannel)
}

/// Evaluates the check when /etc/cni/net.d has no config.
fn check_without_config(facts: &Facts) -> FactResult<Verdict> {
    let is_node_ready = matches!(facts.own_node(), Ok(Ok(Some(node))) if node.ready);
    if is_node_ready {
        return Ok(Verdict::skip(
            "the Node is Ready, so the container runtime has its CNI config in another directory",
        ));
    }

    let verdict = if has_pod_interface(facts.links()?) {
        Verdict::fail(
            "the network plugin has run here, but /etc/cni/net.d has no config",
            "Restart the network plugin's pod on this node.",
        )
    } else {
        Verdict::fail_or_warn(
            facts.expected.installs_cni(),
            "the node is waiting for its network plugin: /etc/cni/net.d has no config",
            install_advice(&facts.expected),
        )
    };
    Ok(verdict.retryable())
}

/// Whether the host has a pod's network interface, which shows that a plugin has run. A tunnel's interface does not
/// count, as it may be left from an earlier cluster.
fn has_pod_interface(links: &Links) -> bool {
    // Other programs create veth interfaces too, so they count only if Flannel's bridge, cni0, exists.
    let has_cni_bridge = links.addresses.iter().any(|address| address.interface == "cni0");
    links.interfaces.iter().any(|name| {
        let may_be_calico_or_cilium = name.starts_with("cal") || name.starts_with("lxc");
        if may_be_calico_or_cilium {
            is_cni_link(name)
        } else {
            has_cni_bridge && name.starts_with("veth")
        }
    })
}

fn install_advice(expected: &ExpectedState) -> String {
    if expected.installs_cni() {
        return "`bootstrap` on a control plane applies the plugin's manifest. If it has, look for the plugin's pod on \
                this node with `kubectl get pods -A -o wide`, and describe it."
            .to_owned();
    }
    let plugin = match expected.cni {
        Some(cni) if cni.name != CniName::None => cni.name.to_string(),
        _ => "a network plugin".to_owned(),
    };
    let subnet = if expected.pod_subnets.is_empty() {
        "the cluster's pod subnet".to_owned()
    } else {
        format!("the pod subnet {}", join(&expected.pod_subnets, ","))
    };
    format!("Install {plugin}, with {subnet}. If it is installed, read the log of its pod on this node.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::cni::CniFiles;

    /// Runs the check on a joined worker. Each of `addresses` is an interface's name, a space, and its address.
    fn check_with(config: Option<&str>, has_flannel_subnet: bool, addresses: &[&str]) -> FactResult<Verdict> {
        let files = CniFiles {
            config: config.map(|text| TextFile::new("/c", text)),
            has_flannel_subnet,
        };
        let interfaces = links(addresses, &[]);
        evaluate(&given!(joined(worker()); cni_files = files, links = interfaces))
    }

    #[test]
    fn a_missing_config_fails_only_if_a_plugin_has_run() {
        assert_verdict(
            check_with(None, false, &["veth1 fe80::1/64", "lxcbr0 10.0.3.1/24"]),
            Warn,
            "Install flannel, with the pod subnet 10.244.0.0/16",
        );
        assert_verdict(
            check_with(None, false, &["cni0 10.244.0.1/24", "veth1 fe80::1/64"]),
            Fail,
            "has run here",
        );
    }

    #[test]
    fn a_config_must_be_json_and_flannel_needs_its_subnet_file() {
        let flannel = Some(r#"{"plugins": [{"type": "flannel"}]}"#);
        assert_verdict(check_with(flannel, false, &[]), Fail, "/run/flannel/subnet.env");
        assert_verdict(check_with(flannel, true, &[]), Pass, "/c");
        assert_verdict(check_with(Some("{"), true, &[]), Fail, "not valid JSON");
    }
}
