use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::systemd::{Setting, boolean, last, list};

use crate::checks::prelude::*;
use crate::facts::network::Networkd;
use crate::host::network::cni_links;
use crate::host::pattern::fits;
use crate::host::systemd::Unit;

pub const CHECK: Check = Check {
    id: "network.manager",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The host's network manager leaves the CNI's work alone",
    why: "systemd-networkd takes over any interface that a .network file matches, and when it restarts it removes routes \
          and rules that it did not make. NetworkManager disturbs Calico's interfaces, and nm-cloud-setup adds routing \
          rules that come before the CNI's. The node works until the next restart or package upgrade.",
    fix: "For networkd, narrow the file's [Match] section, and set ManageForeignRoutes=no and \
           ManageForeignRoutingPolicyRules=no in networkd.conf. For NetworkManager, list the CNI's interfaces under \
           `unmanaged-devices`.",
    preconditions: &[Precondition::Kubelet, Precondition::Cni],
    judge,
};

/// Whether a .network file's [Match] takes a virtual interface. A key that we do not know is taken to exclude it.
fn matches(settings: &[Setting], name: &str, kind: &str) -> bool {
    let keys: Vec<_> = settings
        .iter()
        .filter(|setting| setting.section == "Match")
        .map(|setting| setting.key.as_str())
        .collect();
    let holds = |key: &&str| {
        let value = match *key {
            "Name" => name,
            "Kind" | "Driver" => kind,
            "Type" if kind == "veth" => "ether",
            "Type" => kind,
            _ => return false,
        };
        let lines = list(settings, "Match", key);
        let hit = |line: &&Setting| {
            line.value
                .trim_start_matches('!')
                .split_whitespace()
                .any(|pattern| fits(pattern, value))
        };
        let (excluding, including): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.value.starts_with('!'));
        !excluding.iter().any(hit) && (including.is_empty() || including.iter().any(hit))
    };
    !keys.is_empty() && keys.iter().all(holds)
}

fn networkd_problems(networkd: &Networkd, cni: Cni, knows_encapsulation: bool) -> Vec<Verdict> {
    let mut problems = Vec::new();
    for (name, kind) in cni_links::made_by(cni.name) {
        let Some(first) = networkd.networks.iter().find(|settings| matches(settings, name, kind)) else {
            continue;
        };
        if last(first, "Link", "Unmanaged").and_then(|setting| boolean(&setting.value)) != Some(true) {
            let lines = first.iter().filter(|setting| setting.section == "Match");
            let verdict = Verdict::warn(
                "systemd-networkd will take over the CNI's interfaces",
                "Narrow that [Match] section.",
            );
            problems.push(verdict.citing(lines.map(|line| format!("{} has {}={}", line.place, line.key, line.value))));
        }
    }
    let routes_on_node_interface =
        knows_encapsulation && cni.name != CniName::None && cni.encapsulation == Encapsulation::None;
    let at_risk = [
        (
            "ManageForeignRoutes",
            "routes",
            routes_on_node_interface || cni.name == CniName::Cilium,
        ),
        (
            "ManageForeignRoutingPolicyRules",
            "routing rules",
            cni.name == CniName::Cilium,
        ),
    ];
    for (key, what, _) in at_risk
        .into_iter()
        .filter(|(.., at_risk)| *at_risk && !networkd.of_node_interface.is_empty())
    {
        let setting = last(&networkd.global, "Network", key);
        if setting.and_then(|setting| boolean(&setting.value)) != Some(false) {
            let advice = format!("Set {key}=no under [Network] in a file in /etc/systemd/networkd.conf.d.");
            let evidence = setting.map_or(format!("{key} is on by default"), |setting| {
                format!("{} turns {key} on", setting.place)
            });
            problems.push(
                Verdict::warn(
                    format!("systemd-networkd will remove the CNI's {what} when it restarts"),
                    advice,
                )
                .because(evidence),
            );
        }
    }
    problems
}

fn network_manager_problem(settings: &[Setting], cni: Cni) -> Option<Verdict> {
    let mut specs = String::new();
    for setting in settings {
        match (setting.section.as_str(), setting.key.as_str()) {
            ("keyfile", "unmanaged-devices") => specs.clone_from(&setting.value),
            ("keyfile", "unmanaged-devices+") => specs += &format!(";{}", setting.value),
            _ => {}
        }
    }
    let by_section = settings.iter().filter(|setting| {
        setting.key == "match-device"
            && last(settings, &setting.section, "managed").is_some_and(|managed| boolean(&managed.value) == Some(false))
    });
    let specs: Vec<_> = by_section
        .map(|setting| setting.value.as_str())
        .chain([specs.as_str()])
        .flat_map(|list| list.split([';', ',']))
        .collect();
    let (pod_link, _) = cni_links::made_by(cni.name).first().filter(|_| cni.name.is_calico())?;
    let is_left_alone = specs.iter().any(|spec| {
        fits(
            spec.trim()
                .trim_start_matches("interface-name:")
                .trim_start_matches('~'),
            pod_link,
        )
    });
    (!is_left_alone).then(|| {
        let advice = "In a file in /etc/NetworkManager/conf.d, under [keyfile], set \
                      unmanaged-devices=interface-name:cali*;interface-name:tunl*;interface-name:vxlan*.calico";
        Verdict::warn("NetworkManager is not told to leave Calico's interfaces alone", advice)
            .because("no unmanaged-devices entry covers cali*")
    })
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let cni = facts.expected.layout().cni;
    let mut problems: Vec<_> = facts
        .networkd()?
        .iter()
        .flat_map(|networkd| networkd_problems(networkd, cni, facts.expected.has_bundle()))
        .collect();
    problems.extend(
        facts
            .network_manager()?
            .as_ref()
            .and_then(|settings| network_manager_problem(settings, cni)),
    );
    if facts.units()?.is("nm-cloud-setup.service", Unit::is_enabled) {
        let advice = "Disable nm-cloud-setup.service and nm-cloud-setup.timer, and reboot.";
        problems.push(Verdict::warn(
            "nm-cloud-setup.service adds routing rules that come before the CNI's",
            advice,
        ));
    }
    Ok(Verdict::pass("no network manager is set to undo the CNI's work").unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::host::Units;

    fn settings(text: &str) -> Vec<Setting> {
        joinwright_model::systemd::settings(&TextFile::new("f", text))
    }

    fn under_networkd(cni: &str, network: &str, global: &str) -> Fact<Verdict> {
        let networkd = Networkd {
            version: 257,
            global: settings(global),
            networks: vec![settings(network)],
            of_node_interface: settings(network),
        };
        judge(&given!(with_cni(cni); networkd = Some(networkd), network_manager = None, units = Units::default()))
    }

    #[test]
    fn a_wide_match_takes_the_cnis_interfaces() {
        says(
            under_networkd("flannel", "[Match]\nType=ether", ""),
            Warn,
            "f:2 has Type=ether",
        );
        says(under_networkd("calico", "[Match]\nName=*", ""), Warn, "take over");
        for narrow in [
            "Type=ether\nKind=!*",
            "Name=en* eth*",
            "MACAddress=02:00:00:00:00:01",
            "Name=*\n[Link]\nUnmanaged=yes",
        ] {
            says(under_networkd("flannel", &format!("[Match]\n{narrow}"), ""), Pass, "");
        }
    }

    #[test]
    fn cilium_needs_its_routes_and_rules_kept() {
        let (network, routes) = ("[Match]\nName=eth0", "[Network]\nManageForeignRoutes=no");
        says(
            under_networkd("cilium", network, routes),
            Warn,
            "ManageForeignRoutingPolicyRules is on by default",
        );
        says(
            under_networkd(
                "cilium",
                network,
                &format!("{routes}\nManageForeignRoutingPolicyRules=no"),
            ),
            Pass,
            "",
        );
    }

    #[test]
    fn network_manager_must_leave_calico_alone() {
        let with = |text| {
            judge(
                &given!(with_cni("calico"); networkd = None, network_manager = Some(settings(text)), units = Units::default()),
            )
        };
        says(
            with("[keyfile]\nunmanaged-devices=interface-name:cali*\nunmanaged-devices=mac:1"),
            Warn,
            "cali*",
        );
        says(
            with("[keyfile]\nunmanaged-devices=interface-name:tunl*;interface-name:cali*"),
            Pass,
            "",
        );
        says(
            with("[device-calico]\nmatch-device=interface-name:cali*\nmanaged=0"),
            Pass,
            "",
        );
    }
}
