//! Checks that systemd-networkd and NetworkManager leave the CNI's interfaces, routes and routing rules alone.

use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::systemd::{Setting, assignments_to_list_key, last_setting, parse_boolean};

use crate::checks::prelude::*;
use crate::facts::network_managers::Networkd;
use crate::host::network::cni_links;
use crate::host::pattern::matches_pattern;
use crate::host::systemd::Unit;

pub const CHECK: Check = Check {
    id: "network.manager",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The host's network manager leaves the CNI's interfaces and routes alone",
    why: "systemd-networkd takes over any interface that a .network file matches. When it restarts, it removes the \
          routes and routing rules that it did not create. NetworkManager interferes with Calico's interfaces, and \
          nm-cloud-setup adds routing rules that take priority over the CNI's. So the node may work at first, and \
          lose its pod network at the next restart or package upgrade.",
    fix: "For systemd-networkd, narrow the [Match] section of the .network file that the finding names, and set \
          ManageForeignRoutes=no and ManageForeignRoutingPolicyRules=no in networkd.conf. For NetworkManager, list \
          the CNI's interfaces under `unmanaged-devices`. If nm-cloud-setup is enabled, disable its service and its \
          timer, and reboot.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::CniIsKnown],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let cni = facts.expected.port_layout().cni;
    let mut problems = Vec::new();

    if let Some(networkd) = facts.networkd()? {
        problems.extend(check_networkd_interfaces(networkd, cni));
        // Only a bundle says which encapsulation the CNI uses.
        let is_encapsulation_known = facts.expected.has_bundle();
        problems.extend(check_networkd_routing(networkd, cni, is_encapsulation_known));
    }
    if let Some(settings) = facts.network_manager()? {
        problems.extend(check_network_manager(settings, cni));
    }
    if facts.units()?.is_in_state("nm-cloud-setup.service", Unit::is_enabled) {
        problems.push(Verdict::warn(
            "nm-cloud-setup.service adds routing rules that take priority over the CNI's",
            "Disable nm-cloud-setup.service and nm-cloud-setup.timer, and reboot.",
        ));
    }
    Ok(Verdict::pass("no network manager is configured to interfere with the CNI").or_worst_of(problems))
}

/// Finds the .network files that would make systemd-networkd manage an interface of the CNI.
fn check_networkd_interfaces(networkd: &Networkd, cni: Cni) -> Vec<Verdict> {
    let mut problems = Vec::new();
    for (name, kind) in cni_links::example_links(cni.name) {
        // systemd-networkd applies only the first file that matches.
        let Some(file) = networkd
            .network_files
            .iter()
            .find(|file| file_matches(file, name, kind))
        else {
            continue;
        };
        if last_boolean(file, "Link", "Unmanaged") == Some(true) {
            continue;
        }

        let evidence = match_section(file).map(|line| format!("{} has {}={}", line.location, line.key, line.value));
        let summary = "systemd-networkd will take over the CNI's interfaces";
        problems.push(Verdict::warn(summary, "Narrow that [Match] section.").with_evidence_lines(evidence));
    }
    problems
}

fn match_section(file: &[Setting]) -> impl Iterator<Item = &Setting> {
    file.iter().filter(|setting| setting.section == "Match")
}

/// Whether the [Match] section of a .network file matches a virtual interface of this name and kind.
fn file_matches(file: &[Setting], name: &str, kind: &str) -> bool {
    let keys: Vec<_> = match_section(file).map(|setting| setting.key.as_str()).collect();
    !keys.is_empty() && keys.iter().all(|key| key_matches(file, key, name, kind))
}

/// Whether one key of a [Match] section matches the interface. An unknown key is assumed not to match.
fn key_matches(file: &[Setting], key: &str, name: &str, kind: &str) -> bool {
    let value = match key {
        "Name" => name,
        "Kind" | "Driver" => kind,
        "Type" if kind == "veth" => "ether",
        "Type" => kind,
        _ => return false,
    };
    let has_matching_pattern = |line: &&Setting| {
        let mut patterns = line.value.trim_start_matches('!').split_whitespace();
        patterns.any(|pattern| matches_pattern(pattern, value))
    };

    let lines = assignments_to_list_key(file, "Match", key);
    let (exclusions, inclusions): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.value.starts_with('!'));
    if exclusions.iter().any(has_matching_pattern) {
        return false;
    }
    inclusions.is_empty() || inclusions.iter().any(has_matching_pattern)
}

/// Finds the routes and routing rules of the CNI that systemd-networkd would remove.
fn check_networkd_routing(networkd: &Networkd, cni: Cni, is_encapsulation_known: bool) -> Vec<Verdict> {
    let manages_node_interface = !networkd.node_interface_settings.is_empty();
    if !manages_node_interface {
        return Vec::new();
    }
    let is_cilium = cni.name == CniName::Cilium;
    // Without a tunnel, the CNI routes pod traffic over the node's own interface.
    let has_routes_on_node_interface =
        is_encapsulation_known && cni.name != CniName::None && cni.encapsulation == Encapsulation::None;

    let mut problems = Vec::new();
    if is_cilium || has_routes_on_node_interface {
        problems.extend(check_removal_is_off(networkd, "ManageForeignRoutes", "routes"));
    }
    if is_cilium {
        let key = "ManageForeignRoutingPolicyRules";
        problems.extend(check_removal_is_off(networkd, key, "routing rules"));
    }
    problems
}

/// Checks that networkd.conf turns `key` off. While it is on, systemd-networkd removes the routes or routing rules of
/// other programs. `removed_objects` says which of the two, for the message.
fn check_removal_is_off(networkd: &Networkd, key: &str, removed_objects: &str) -> Option<Verdict> {
    let evidence = match last_setting(&networkd.networkd_conf, "Network", key) {
        Some(setting) if parse_boolean(&setting.value) == Some(false) => return None,
        Some(setting) => format!("{} turns {key} on", setting.location),
        None => format!("{key} is on by default"),
    };
    let summary = format!("systemd-networkd will remove the CNI's {removed_objects} when it restarts");
    let advice = format!("Set {key}=no under [Network] in a file in /etc/systemd/networkd.conf.d.");
    Some(Verdict::warn(summary, advice).with_evidence(evidence))
}

/// Checks that NetworkManager ignores the interfaces of Calico's pods.
fn check_network_manager(settings: &[Setting], cni: Cni) -> Option<Verdict> {
    if !cni.name.is_calico() {
        return None;
    }
    let (pod_interface, _) = cni_links::example_links(cni.name).first()?;
    for device_list in unmanaged_device_lists(settings) {
        for device in device_list.split([';', ',']) {
            let pattern = device
                .trim()
                .trim_start_matches("interface-name:")
                .trim_start_matches('~');
            if matches_pattern(pattern, pod_interface) {
                return None;
            }
        }
    }

    let summary = "NetworkManager is not configured to ignore Calico's interfaces";
    let advice = "In a file in /etc/NetworkManager/conf.d, under [keyfile], set \
                  `unmanaged-devices=interface-name:cali*;interface-name:tunl*;interface-name:vxlan*.calico`.";
    Some(Verdict::warn(summary, advice).with_evidence("no unmanaged-devices entry covers cali*"))
}

/// The lists of devices that NetworkManager ignores: `unmanaged-devices`, and the `match-device` of each section that
/// turns `managed` off.
fn unmanaged_device_lists(settings: &[Setting]) -> Vec<&str> {
    let mut lists = Vec::new();
    for setting in settings.iter().filter(|setting| setting.section == "keyfile") {
        // `=` replaces the earlier value, and `+=` adds to it.
        match setting.key.as_str() {
            "unmanaged-devices" => lists = vec![setting.value.as_str()],
            "unmanaged-devices+" => lists.push(&setting.value),
            _ => {}
        }
    }
    for setting in settings {
        if setting.key == "match-device" && last_boolean(settings, &setting.section, "managed") == Some(false) {
            lists.push(&setting.value);
        }
    }
    lists
}

/// The last value of a boolean setting, or `None` if it is not set or is not a boolean.
fn last_boolean(settings: &[Setting], section: &str, key: &str) -> Option<bool> {
    parse_boolean(&last_setting(settings, section, key)?.value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::units::Units;

    fn parse(text: &str) -> Vec<Setting> {
        joinwright_model::systemd::parse_ini_settings(&TextFile::new("f", text))
    }

    fn check_with_networkd(cni: &str, network_file: &str, networkd_conf: &str) -> FactResult<Verdict> {
        let config = Networkd {
            version: 257,
            networkd_conf: parse(networkd_conf),
            network_files: vec![parse(network_file)],
            node_interface_settings: parse(network_file),
        };
        evaluate(
            &given!(worker_with_cni(cni); networkd = Some(config), network_manager = None, units = Units::default()),
        )
    }

    fn check_with_network_manager(config: &str) -> FactResult<Verdict> {
        let settings = Some(parse(config));
        evaluate(
            &given!(worker_with_cni("calico"); networkd = None, network_manager = settings, units = Units::default()),
        )
    }

    #[test]
    fn a_match_section_that_covers_the_cnis_interfaces_warns() {
        assert_verdict(
            check_with_networkd("flannel", "[Match]\nType=ether", ""),
            Warn,
            "f:2 has Type=ether",
        );
        assert_verdict(check_with_networkd("calico", "[Match]\nName=*", ""), Warn, "take over");
        for network_file in [
            "[Match]\nType=ether\nKind=!*",
            "[Match]\nName=en* eth*",
            "[Match]\nMACAddress=02:00:00:00:00:01",
            "[Match]\nName=*\n[Link]\nUnmanaged=yes",
        ] {
            assert_verdict(check_with_networkd("flannel", network_file, ""), Pass, "");
        }
    }

    #[test]
    fn networkd_must_keep_ciliums_routes_and_rules() {
        let check = |networkd_conf| check_with_networkd("cilium", "[Match]\nName=eth0", networkd_conf);
        let keeps_routes = "[Network]\nManageForeignRoutes=no";
        let keeps_both = "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no";
        assert_verdict(
            check(keeps_routes),
            Warn,
            "ManageForeignRoutingPolicyRules is on by default",
        );
        assert_verdict(check(keeps_both), Pass, "");
    }

    #[test]
    fn network_manager_must_ignore_calicos_interfaces() {
        let overridden = "[keyfile]\nunmanaged-devices=interface-name:cali*\nunmanaged-devices=mac:1";
        let listed = "[keyfile]\nunmanaged-devices=interface-name:tunl*;interface-name:cali*";
        let in_device_section = "[device-calico]\nmatch-device=interface-name:cali*\nmanaged=0";
        assert_verdict(check_with_network_manager(overridden), Warn, "cali*");
        assert_verdict(check_with_network_manager(listed), Pass, "");
        assert_verdict(check_with_network_manager(in_device_section), Pass, "");
    }
}
