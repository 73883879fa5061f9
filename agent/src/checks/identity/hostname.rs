use joinwright_model::names::NodeName;
use joinwright_model::paths::HOSTNAME;

use crate::checks::prelude::*;
use crate::host::systemd::flag;

pub const CHECK: Check = Check {
    id: "identity.hostname",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The host name is the planned one, now and after a reboot",
    why: "kubeadm names the Node after the host, in lower case, and the kubelet's certificate is good for that name \
          alone. A host that boots under another name loses its Node.",
    fix: "`apply` sets the live name and /etc/hostname. By hand: `hostnamectl set-hostname NAME`.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, found) = (&facts.expected, facts.host_name()?);
    let planned = expected.has_bundle();
    let pinned =
        || Ok::<_, FactError>(expected.has_joined() && flag(&facts.kubelet()?.command, "hostname-override").is_some());
    // Without a plan, a kubelet that is told its name does not care what the host is called.
    if !planned && pinned()? {
        return Ok(Verdict::pass(format!(
            "the kubelet is told its name, {}, whatever the host is called",
            expected.name
        )));
    }
    let name = &expected.name;
    if let Err(invalid) = name.parse::<NodeName>() {
        let summary = format!("`{name}` cannot be a Node's name: {}", invalid.problem);
        return Ok(Verdict::fail(
            summary,
            format!("{} Set it with `hostnamectl set-hostname`.", invalid.advice),
        ));
    }
    let advice = expected.or_apply(&format!("Run `hostnamectl set-hostname {name}`"));
    let differs = |other: &str, summary: String| match other {
        _ if other == name || (!planned && other.eq_ignore_ascii_case(name)) => None,
        _ => Some(Verdict::fail_or_warn(
            !other.eq_ignore_ascii_case(name),
            summary,
            &advice,
        )),
    };
    let now = differs(&found.live, format!("the host is called {}, not {name}", found.live));
    let at_boot = match &found.stored {
        Some((place, stored)) => differs(
            stored,
            format!("the host will be called {stored} after a reboot, not {name}"),
        )
        .map(|verdict| verdict.because(format!("{place} says {stored}"))),
        None => Some(
            Verdict::warn(format!("nothing keeps the name {name} over a reboot",), &advice).because(format!(
                "{HOSTNAME} is missing or empty, so DHCP or a default names the host"
            )),
        ),
    };
    Ok(
        Verdict::pass(format!("the host is called {name}, now and after a reboot"))
            .unless(now.into_iter().chain(at_boot)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::expected::Expected;
    use crate::facts::identity::HostName;

    fn called(expected: Expected, live: &str, stored: &str) -> Fact<Verdict> {
        let stored = Some((place(HOSTNAME, 1), stored.to_owned())).filter(|_| !stored.is_empty());
        judge(&given!(expected; host_name = HostName { live: live.into(), stored }))
    }

    #[test]
    fn both_names_are_held_to_the_plan() {
        says(called(worker(), "w1", "w1"), Pass, "w1");
        says(called(worker(), "debian", "w1"), Fail, "called debian, not w1");
        says(
            called(worker(), "w1", "w1.example.com"),
            Fail,
            "/etc/hostname:1 says w1.example.com",
        );
        says(called(worker(), "W1", "W1"), Warn, "called W1");
        says(called(worker(), "w1", ""), Warn, "missing or empty");
    }

    #[test]
    fn without_a_plan_the_name_must_be_usable_and_stay() {
        let doctor = |name: &str| Expected {
            name: name.into(),
            ..without_bundle(worker())
        };
        says(called(doctor("node-a"), "Node-A", "Node-A"), Pass, "node-a");
        says(called(doctor("node_a"), "node_a", "node_a"), Fail, "cannot hold '_'");
        says(
            called(doctor("localhost"), "localhost", ""),
            Fail,
            "every host is called localhost",
        );
        says(called(doctor("a"), "a", "b"), Fail, "called b after a reboot");
    }
}
