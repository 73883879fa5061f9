//! Checks that this host has the node's addresses, and can use them.

use std::net::IpAddr;

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::host::network::links::Links;
use crate::pool::new_address_advice;

pub const CHECK: Check = Check {
    id: "identity.address",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The node's addresses are on this host's interfaces",
    why: "etcd's URLs, the certificates, the kubelet's node-ip and the advertise address all contain the node's \
          address. If the host lacks that address, it may have been given another node's bundle (the files that \
          `joinwright render` makes for one node), so the agent also skips the checks that send packets.",
    fix: "Give the host that address, or correct the address in the cluster file (the YAML file that describes the \
          cluster) and run `joinwright render` again. A pool's host can instead enrol again: run `joinwright-agent \
          reset`, and then `bootstrap`. The agent never changes a host's addresses.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    let links = facts.links()?;
    if expected.addresses.is_empty() {
        return Ok(Verdict::skip(
            "no node address is configured, so the kubelet uses that of the default route's interface",
        ));
    }

    let mut locations = Vec::new();
    let mut problems = Vec::new();
    for &address in &expected.addresses {
        let Some(assigned) = links.find_address(address) else {
            problems.push(address_is_missing(expected, address, links));
            continue;
        };
        let interface = &assigned.interface;
        locations.push(format!("{address} is on {interface}"));

        if !assigned.is_up {
            let summary = format!("{address} is on {interface}, which is down");
            problems.push(Verdict::fail(summary, format!("Bring {interface} up.")));
        } else if assigned.is_duplicate {
            let summary = format!("another host on {interface} has {address}, so the kernel has disabled it here");
            problems.push(Verdict::fail(summary, "Give one of the two hosts another address."));
        }
    }
    Ok(Verdict::pass(locations.join(", and ")).or_worst_of(problems))
}

fn address_is_missing(expected: &ExpectedState, address: IpAddr, links: &Links) -> Verdict {
    let name = &expected.name;
    let mut summary = format!("this host does not have {name}'s address, {address}");
    let mut advice =
        "Check that this is the right host. If it is, correct its address or the cluster's configuration.".to_owned();
    if expected.is_pool_node() {
        summary = format!("this host's address has changed: it enrolled as {name} at {address}");
        advice = new_address_advice(name);
    }
    let host_addresses = links.describe_addresses();
    Verdict::fail(summary, advice)
        .with_evidence_lines(host_addresses.iter().map(|assigned| format!("it has {assigned}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    /// A host that has w1's address on eth1, and its default route on eth0.
    fn two_interfaces() -> Links {
        links(
            &["eth0 10.0.2.15/24", "eth1 192.0.2.21/24"],
            &["eth0 0.0.0.0/0 10.0.2.2"],
        )
    }

    #[test]
    fn the_address_need_not_be_on_the_default_routes_interface() {
        let facts = given!(worker(); links = two_interfaces());
        assert_verdict(evaluate(&facts), Pass, "192.0.2.21 is on eth1");
    }

    #[test]
    fn a_missing_address_is_reported_with_those_that_the_host_has() {
        let facts = given!(first_control_plane(); links = two_interfaces());
        assert_verdict(evaluate(&facts), Fail, "it has 192.0.2.21 on eth1");
    }

    #[test]
    fn a_duplicate_address_fails() {
        let mut interfaces = two_interfaces();
        interfaces.addresses[1].is_duplicate = true;
        let facts = given!(worker(); links = interfaces);
        assert_verdict(evaluate(&facts), Fail, "another host on eth1");
    }
}
