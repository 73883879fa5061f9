//! Checks that the host name is the node's name, and will still be after a reboot.

use joinwright_model::names::NodeName;
use joinwright_model::paths::HOSTNAME;

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::facts::identity::HostName;
use crate::host::systemd::flag_value;

pub const CHECK: Check = Check {
    id: "identity.hostname",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The host name is the node's name, now and after a reboot",
    why: "kubeadm names the Node after the host, in lower case, and the kubelet's certificate is valid for that name \
          only. A host that boots with another name can no longer use its Node.",
    fix: "`joinwright-agent apply BUNDLE` sets the current host name and /etc/hostname. To do it by hand, run \
          `hostnamectl set-hostname NAME`.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    let name = &expected.name;
    let host_name = facts.host_name()?;

    // Without a bundle, the host name matters only to the kubelet, and a kubelet with --hostname-override ignores it.
    if !expected.has_bundle()
        && expected.has_joined()
        && flag_value(&facts.kubelet_config()?.command, "hostname-override").is_some()
    {
        let summary = format!("the kubelet takes the name {name} from --hostname-override, so any host name will do");
        return Ok(Verdict::pass(summary));
    }

    if let Err(invalid) = name.parse::<NodeName>() {
        let summary = format!("`{name}` cannot be a Node's name: {}", invalid.problem);
        let advice = format!("{} Set it with `hostnamectl set-hostname`.", invalid.advice);
        return Ok(Verdict::fail(summary, advice));
    }

    let mut problems = Vec::new();
    let summary = format!("the host is called {}, not {name}", host_name.live);
    problems.extend(compare_with_node_name(expected, &host_name.live, summary));
    problems.extend(check_name_at_boot(expected, host_name));
    Ok(Verdict::pass(format!("the host is called {name}, now and after a reboot")).or_worst_of(problems))
}

fn check_name_at_boot(expected: &ExpectedState, host_name: &HostName) -> Option<Verdict> {
    let name = &expected.name;
    let Some((line, stored_name)) = &host_name.in_etc_hostname else {
        let summary = format!("the host may not be called {name} after a reboot");
        let evidence = format!("{HOSTNAME} is missing or empty, so the name comes from DHCP or a default");
        return Some(Verdict::warn(summary, set_name_advice(expected)).with_evidence(evidence));
    };

    let summary = format!("the host will be called {stored_name} after a reboot, not {name}");
    let problem = compare_with_node_name(expected, stored_name, summary)?;
    Some(problem.with_evidence(format!("{line} says {stored_name}")))
}

/// Returns a problem with this summary if `host_name` is not the node's name.
///
/// kubeadm converts the name to lower case. So a difference in case alone is a warning with a bundle, and is accepted
/// without one.
fn compare_with_node_name(expected: &ExpectedState, host_name: &str, summary: String) -> Option<Verdict> {
    if !host_name.eq_ignore_ascii_case(&expected.name) {
        return Some(Verdict::fail(summary, set_name_advice(expected)));
    }
    if host_name != expected.name && expected.has_bundle() {
        return Some(Verdict::warn(summary, set_name_advice(expected)));
    }
    None
}

fn set_name_advice(expected: &ExpectedState) -> String {
    expected.advise_manual_fix_or_apply(&format!("Run `hostnamectl set-hostname {}`", expected.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    fn check_with(expected: ExpectedState, live_name: &str, stored_name: Option<&str>) -> FactResult<Verdict> {
        let names = HostName {
            live: live_name.into(),
            in_etc_hostname: stored_name.map(|name| (file_line(HOSTNAME, 1), name.to_owned())),
        };
        evaluate(&given!(expected; host_name = names))
    }

    fn node_without_bundle(name: &str) -> ExpectedState {
        ExpectedState {
            name: name.into(),
            ..without_bundle(worker())
        }
    }

    #[test]
    fn the_live_and_the_stored_name_are_compared_with_the_bundle() {
        assert_verdict(check_with(worker(), "w1", Some("w1")), Pass, "w1");
        assert_verdict(
            check_with(worker(), "debian", Some("w1")),
            Fail,
            "called debian, not w1",
        );
        assert_verdict(
            check_with(worker(), "w1", Some("w1.example.com")),
            Fail,
            "/etc/hostname:1 says w1.example.com",
        );
        assert_verdict(check_with(worker(), "W1", Some("W1")), Warn, "called W1");
        assert_verdict(check_with(worker(), "w1", None), Warn, "missing or empty");
    }

    #[test]
    fn without_a_bundle_the_name_must_be_valid_and_survive_a_reboot() {
        assert_verdict(
            check_with(node_without_bundle("node-a"), "Node-A", Some("Node-A")),
            Pass,
            "node-a",
        );
        assert_verdict(
            check_with(node_without_bundle("node_a"), "node_a", Some("node_a")),
            Fail,
            "cannot contain '_'",
        );
        assert_verdict(
            check_with(node_without_bundle("localhost"), "localhost", None),
            Fail,
            "every host is called localhost",
        );
        assert_verdict(
            check_with(node_without_bundle("a"), "a", Some("b")),
            Fail,
            "called b after a reboot",
        );
    }
}
