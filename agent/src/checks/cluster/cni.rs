use joinwright_model::cni::CniName;

use crate::checks::prelude::*;
use crate::host::network::cni::FLANNEL_SUBNET;
use crate::host::network::cni_links::is_cni_link;

pub const CHECK: Check = Check {
    id: "cluster.cni",
    gates: Gate::FROM_KUBEADM,
    schedule: Schedule::Frequent,
    title: "The network plugin has set this node up",
    why: "Without its config the node is not Ready. Flannel's config outlives a reboot and its subnet file does not, so the \
          node can be Ready while no pod starts. A node that has never had a plugin only warns: installing one is your step.",
    fix: "Install the plugin. If it is installed, read the log of its pod on this node; that may lack its image.",
    preconditions: &[Precondition::Kubelet, Precondition::PostJoin],
    judge,
};

fn next_step(facts: &Facts) -> String {
    let subnets = Some(join(&facts.expected.pod_subnets, ",")).filter(|text| !text.is_empty());
    let subnets = subnets.map_or("the cluster's pod subnet".to_owned(), |text| {
        format!("the pod subnet {text}")
    });
    let plugin = facts
        .expected
        .cni
        .map(|cni| cni.name)
        .filter(|name| *name != CniName::None);
    let plugin = plugin.map_or("a network plugin".to_owned(), |name| name.to_string());
    format!("Install {plugin}, with {subnets}. If it is installed, read the log of its pod on this node.")
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let files = facts.cni_files()?;
    let Some(config) = &files.config else {
        if matches!(facts.own_node(), Ok(Ok(Some(node))) if node.ready) {
            return Ok(Verdict::skip(
                "the Node is Ready, so the runtime has its config in another folder",
            ));
        }
        // Only a pod's interface is a sign: a tunnel may be left from an earlier cluster.
        let links = facts.links()?;
        let has_bridge = links.addresses.iter().any(|address| address.interface == "cni0");
        let is_pods = |name: &String| match name.get(..3) {
            Some("cal" | "lxc") => is_cni_link(name),
            _ => has_bridge && name.starts_with("veth"),
        };
        let had_one = links.interfaces.iter().any(is_pods);
        return Ok(match had_one {
            true => Verdict::fail(
                "the network plugin has run here, and /etc/cni/net.d has no config",
                "Restart its pod.",
            ),
            false => Verdict::warn(
                "the node waits for its network plugin: /etc/cni/net.d has no config",
                next_step(facts),
            ),
        }
        .awaited());
    };
    let Ok(parsed) = serde_json::from_str::<serde_json::Value>(&config.text) else {
        let summary = format!(
            "{} is not valid JSON, and the runtime takes the first config",
            config.path
        );
        return Ok(Verdict::fail(
            summary,
            "Delete it, and restart the plugin's pod on this node.",
        ));
    };
    let mut plugins = parsed["plugins"].as_array().into_iter().flatten().chain([&parsed]);
    if plugins.any(|plugin| plugin["type"] == "flannel" && plugin["subnetFile"].is_null()) && !files.has_flannel_subnet
    {
        let summary = format!("Flannel has not written {FLANNEL_SUBNET}, so no pod can start");
        let advice =
            "Read the log of the kube-flannel pod on this node. It may lack its image, or the node's pod subnet.";
        return Ok(Verdict::fail(summary, advice)
            .because(format!("{} uses Flannel", config.path))
            .awaited());
    }
    Ok(Verdict::pass(format!("the runtime uses {}", config.path)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::joined::CniFiles;

    #[test]
    fn a_plugin_yet_to_come_is_told_from_a_broken_one() {
        let with = |config: Option<&str>, has_flannel_subnet, addresses: &[&str]| {
            let files = CniFiles {
                config: config.map(|text| TextFile::new("/c", text)),
                has_flannel_subnet,
            };
            judge(&given!(joined(worker()); cni_files = files, links = links(addresses, &[])))
        };
        let flannel = Some(r#"{"plugins": [{"type": "flannel"}]}"#);
        says(
            with(None, false, &["veth1 fe80::1/64", "lxcbr0 10.0.3.1/24"]),
            Warn,
            "Install flannel, with the pod subnet 10.244.0.0/16",
        );
        says(
            with(None, false, &["cni0 10.244.0.1/24", "veth1 fe80::1/64"]),
            Fail,
            "has run here",
        );
        says(with(flannel, false, &[]), Fail, "/run/flannel/subnet.env");
        says(with(flannel, true, &[]), Pass, "/c");
        says(with(Some("{"), true, &[]), Fail, "not valid JSON");
    }
}
