//! Checks that IP forwarding is on for each of the cluster's address families.

use joinwright_model::net::Family;

use super::sysctls::check_sysctls_are_on;
use crate::checks::prelude::*;
use crate::facts::sysctl::Sysctls;
use crate::host::sysctl::forwarding_keys;

pub const CHECK: Check = Check {
    id: "kernel.ip-forward",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The host forwards packets, now and after a reboot",
    why: "Without IP forwarding, pods reach nothing beyond their node, not even DNS. Forwarding often does not \
          survive a reboot: Docker or a person turned it on at runtime, or one sysctl file overrides another. So this \
          check also works out what the sysctls will be after a reboot. For that it reads the kernel command line, \
          the files in sysctl.d, and the settings of ufw and systemd-networkd. It tests the global sysctl, and the \
          default for new interfaces. For IPv4 it also tests the sysctl of the node's interface; the IPv6 equivalent \
          does not stop forwarding.",
    fix: "`joinwright-agent apply BUNDLE` installs a file in /etc/sysctl.d, comments out the lines that override it, \
          and sets the live values. If an overriding line is in a file outside /etc, it edits a copy in /etc. If the \
          host gets IPv6 routes from router advertisements, `apply` makes sure that the host still accepts them. If \
          the finding names the kernel command line or a file of systemd-networkd, edit that yourself.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let families = facts.expected.ip_families();
    let sysctls = facts.sysctls()?;
    let problems = families
        .iter()
        .filter_map(|family| check_family(facts, sysctls, *family));
    let summary = format!("{} forwarding is on, now and after a reboot", join(&families, " and "));
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

fn check_family(facts: &Facts, sysctls: &Sysctls, family: Family) -> Option<Verdict> {
    let keys = forwarding_keys(family, sysctls.interface.as_deref());
    let global_key = &keys[0];
    // Only IPv6 can be disabled, which removes its sysctls.
    if !sysctls.live.contains_key(global_key) {
        let advice = "Remove ipv6.disable=1 from the kernel command line, and reboot.";
        return Some(Verdict::fail(format!("{family} is disabled in the kernel"), advice));
    }
    Verdict::problem_or_unknown(check_sysctls_are_on(facts, &format!("{family} forwarding"), &keys))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::host::sysctl::{SysctlConfig, SysctlFile};

    fn file_setting_forwarding(path: &str, value: u8) -> SysctlFile {
        SysctlFile {
            file: TextFile::new(path, format!("net.ipv4.ip_forward = {value}")),
            symlink: None,
        }
    }

    fn check_with(is_on_now: bool, sysctl_d: Vec<SysctlFile>, sysctl_conf: Option<SysctlFile>) -> FactResult<Verdict> {
        let keys = forwarding_keys(Family::V4, None);
        let host_sysctls = Sysctls {
            live: keys.into_iter().map(|key| (key, is_on_now)).collect(),
            boot_config: SysctlConfig {
                drop_ins: sysctl_d,
                sysctl_conf,
                ..SysctlConfig::default()
            },
            ..Sysctls::default()
        };
        evaluate(&given!(worker(); sysctls = host_sysctls))
    }

    #[test]
    fn the_live_value_and_the_value_at_boot_are_checked() {
        let on = || file_setting_forwarding("a", 1);
        let off = file_setting_forwarding("b", 0);
        assert_verdict(check_with(true, vec![on()], None), Pass, "IPv4 forwarding is on");
        assert_verdict(
            check_with(false, vec![on()], None),
            Fail,
            "off now, but will be on after a reboot",
        );
        assert_verdict(
            check_with(true, vec![], None),
            Fail,
            "nothing sets net.ipv4.ip_forward to 1 at boot",
        );
        assert_verdict(
            check_with(true, vec![on(), off], None),
            Fail,
            "b:1 sets net.ipv4.ip_forward = 0 and is read last",
        );
    }

    #[test]
    fn sysctl_conf_is_read_by_sysctl_system_but_not_at_boot() {
        let sysctl_conf = |value| Some(file_setting_forwarding("sysctl.conf", value));
        assert_verdict(
            check_with(true, vec![], sysctl_conf(1)),
            Fail,
            "nothing reads that file at boot",
        );
        assert_verdict(
            check_with(true, vec![file_setting_forwarding("a", 1)], sysctl_conf(0)),
            Warn,
            "`sysctl --system` would turn it off",
        );
    }
}
