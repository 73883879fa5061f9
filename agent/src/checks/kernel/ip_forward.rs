use joinwright_model::net::Family;

use crate::checks::prelude::*;
use crate::host::sysctl::forwarding_keys;

pub const CHECK: Check = Check {
    id: "kernel.ip-forward",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The host forwards packets, now and after a reboot",
    why: "Without forwarding, pods reach nothing beyond their node, DNS included. It is often on only because Docker or \
          a person set it, or is turned off again by a file that is read later. The boot value is worked out from the \
          kernel command line, sysctl.d as systemd-sysctl and udev apply it, ufw and systemd-networkd. For IPv4 the \
          global value, the default for new interfaces and the node's interface are judged; for IPv6 the first two, since \
          an interface's own value does not stop forwarding.",
    fix: "`apply` installs a file in /etc/sysctl.d, comments out the lines that override it, and sets the live values. \
           A file outside /etc is copied there first. Where IPv6 routes come from router advertisements, it keeps them \
           accepted. It does not edit the kernel command line or networkd's files.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (families, sysctls) = (facts.expected.families(), facts.sysctls()?);
    let problem = |family: &Family| {
        let keys = forwarding_keys(*family, sysctls.interface.as_deref());
        if !sysctls.live.contains_key(&keys[0]) {
            let advice = "Take ipv6.disable=1 off the kernel command line, and reboot.";
            return Some(Verdict::fail(format!("the kernel runs without {family}"), advice));
        }
        Verdict::of_part(super::switched_on(facts, &format!("{family} forwarding"), &keys))
    };
    let summary = format!("{} forwarding is on, now and after a reboot", join(&families, " and "));
    Ok(Verdict::pass(summary).unless(families.iter().filter_map(problem)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::sysctl::Sysctls;
    use crate::host::sysctl::{Source, Sources};

    const ON: &str = "net.ipv4.ip_forward = 1";
    const OFF: &str = "net.ipv4.ip_forward = 0";

    fn source(path: &str, text: &str) -> Source {
        Source {
            file: TextFile::new(path, text),
            via: None,
        }
    }

    fn with(live: bool, folders: Vec<Source>, sysctl_conf: Option<Source>) -> Fact<Verdict> {
        let live = forwarding_keys(Family::V4, None)
            .into_iter()
            .map(|key| (key, live))
            .collect();
        let sources = Sources {
            folders,
            sysctl_conf,
            ..Sources::default()
        };
        judge(&given!(worker(); sysctls = Sysctls { interface: None, live, sources, unread: None }))
    }

    #[test]
    fn live_and_boot_values_are_both_judged() {
        says(with(true, vec![source("a", ON)], None), Pass, "IPv4 forwarding is on");
        says(
            with(false, vec![source("a", ON)], None),
            Fail,
            "off now, though the next boot",
        );
        says(
            with(true, vec![], None),
            Fail,
            "nothing sets net.ipv4.ip_forward to 1 at boot",
        );
        says(
            with(true, vec![source("a", ON), source("b", OFF)], None),
            Fail,
            "b:1 sets net.ipv4.ip_forward = 0 and is read last",
        );
    }

    #[test]
    fn the_two_loaders_are_told_apart() {
        says(
            with(true, vec![], Some(source("sysctl.conf", ON))),
            Fail,
            "nothing reads that file at boot",
        );
        says(
            with(true, vec![source("a", ON)], Some(source("sysctl.conf", OFF))),
            Warn,
            "`sysctl --system` would turn it off",
        );
    }
}
