//! Checks that exactly one control plane holds the virtual address, and nobody else.

use std::net::IpAddr;

use crate::checks::prelude::*;
use crate::facts::virtual_ip::Holders;

pub const CHECK: Check = Check {
    id: "cluster.virtual-ip",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "One control plane holds the virtual address, and no other host does",
    why: "If two hosts hold an address, each client reaches whichever answered last, and its connections break at \
          random. The check asks the link with ARP, or with IPv6's neighbour discovery, and collects every answer. It \
          tells the control planes from other hosts by their MAC addresses. Until an API server is ready, nobody holds \
          the address.",
    fix: "If a stranger holds the address, take it from that host. If several control planes do, let VRRP (IP protocol \
          112) through between them. If nobody does, get an API server ready.",
    preconditions: &[Precondition::IsControlPlane, Precondition::HasVirtualIp],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let address = facts.vrrp_instance()?.virtual_ip;
    let Holders {
        control_planes,
        strangers,
    } = facts.virtual_ip_holders()?;
    if !strangers.is_empty() {
        let summary = format!(
            "a host that is not one of the control planes holds the virtual address {address}: {}",
            join(strangers, ", ")
        );
        let advice = "Take the address from the host with that MAC address. If that is a new control plane, deliver the \
                      latest bundle to this host.";
        let evidence = control_planes.iter().map(|name| format!("{name} holds it too"));
        return Ok(Verdict::fail(summary, advice).with_evidence_lines(evidence));
    }

    let verdict = match &control_planes[..] {
        [holder] => Verdict::pass(format!("{holder} holds {address}")),
        [] if !facts.expected.has_joined() => Verdict::pass(format!("no other host holds {address}")),
        [] => Verdict::fail(
            format!("nobody holds the virtual address {address}"),
            "keepalived takes it only while its own API server is ready. On each control plane, run `joinwright-agent \
             check --only cluster,etcd`.",
        )
        .retryable(),
        holders => Verdict::fail(
            format!("{} each hold the virtual address {address}", join(holders, " and ")),
            "They do not hear each other. Let VRRP (IP protocol 112) through between them, deliver the latest bundle to \
             each, and make sure that only keepalived sets the address.",
        )
        .only_warn_in_bootstrap(),
    };
    Ok(verdict.or_worst_of(check_endpoint_name(facts, address)))
}

/// Warns if the endpoint is a name that leads elsewhere. `validate` has compared an endpoint that is an address.
fn check_endpoint_name(facts: &Facts, virtual_ip: IpAddr) -> Option<Verdict> {
    let endpoint = facts
        .expected
        .endpoint
        .as_ref()
        .filter(|endpoint| endpoint.address().is_none())?;
    let addresses = facts.endpoint_addresses().ok()?.as_ref().ok()?;
    if addresses.iter().any(|address| address.ip() == virtual_ip) {
        return None;
    }
    let found = join(addresses.iter().map(|address| address.ip()), ", ");
    Some(Verdict::warn(
        format!(
            "the endpoint {} is at {found}, not at the virtual address {virtual_ip}",
            endpoint.host
        ),
        "Point that name at the virtual address.",
    ))
}
