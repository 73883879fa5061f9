//! Checks that no other program listens on a port that this node's components need.

use joinwright_model::names::EtcdMode;
use joinwright_model::ports::{ClusterPort, HostGroup, PortCondition, Traffic};

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::host::network::sockets::Listener;

pub const CHECK: Check = Check {
    id: "join.ports-free",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    // The check inspects every process, which the sandbox of the agent's service forbids.
    daemon_schedule: Schedule::Never,
    title: "The ports that this node needs are free, or held by the right program",
    why: "A component whose port is taken restarts for ever. Typical causes are an earlier cluster's pods, k3s or MicroK8s, \
          a load balancer on 6443, and an etcd that started when its package was installed.",
    fix: "Stop and disable the program that holds the port, or move it to another port.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let all_listeners = facts.listeners()?;
    let mut ports = facts.expected.port_layout().ports_on(&facts.expected.roles);
    ports.retain(|port| matches!(port.traffic, Traffic::Tcp(_) | Traffic::Udp(_)));

    let mut problems = Vec::new();
    for port in &ports {
        let listeners: Vec<_> = all_listeners
            .iter()
            .filter(|listener| listener.traffic == port.traffic)
            .collect();
        problems.extend(Verdict::problem_or_unknown(check_port(facts, port, &listeners)));
    }

    let port_list = join(ports.iter().map(|port| port.traffic), ", ");
    Ok(Verdict::pass(format!("no other program holds {port_list}")).or_worst_of(problems))
}

/// Checks one port. `listeners` are the sockets that listen on it.
fn check_port(facts: &Facts, port: &ClusterPort, listeners: &[&Listener]) -> FactResult<Option<Verdict>> {
    let expected = &facts.expected;
    let Some(first_listener) = listeners.first() else {
        return Ok(None);
    };
    if listeners
        .iter()
        .any(|listener| is_expected_listener(expected, port, listener))
    {
        return Ok(None);
    }

    let holder = match &first_listener.process {
        Some(process) => format!("{} (process {})", process.name, process.id),
        // A port with no expected program is a tunnel's, whose socket belongs to the kernel. If that is left from an
        // earlier cluster, the check join.leftovers reports it.
        None if port.programs.is_empty() => return Ok(None),
        None if *facts.is_root()? => "a process that is not visible on this host".to_owned(),
        // Without root, the process cannot be seen, and it may be the right one.
        None if may_be_running(expected, port) => {
            let reason = format!("cannot see which process holds {}: Permission denied", port.traffic);
            return Err(FactError::new(reason));
        }
        None => "a process that only root can identify".to_owned(),
    };

    let summary = format!(
        "port {} is needed for the {}, but is held by {holder}",
        port.traffic, port.purpose
    );
    let evidence = listeners
        .iter()
        .map(|listener| format!("it listens on {}", listener.address));
    Ok(Some(Verdict::fail(summary, CHECK.fix).with_evidence_lines(evidence)))
}

/// Whether the socket belongs to this node's own component for the port.
fn is_expected_listener(expected: &ExpectedState, port: &ClusterPort, listener: &Listener) -> bool {
    let is_right_program = listener
        .process
        .as_ref()
        .is_some_and(|process| port.programs.contains(&process.name.as_str()));
    if !is_right_program || !may_be_running(expected, port) {
        return false;
    }
    if !is_systemd_etcd_port(expected, port) {
        return true;
    }

    // Installing etcd's package may start an etcd with default settings. Its process has the right name too, but it
    // listens only on localhost.
    let address = listener.address.ip();
    expected.addresses.is_empty() || address.is_unspecified() || expected.addresses.contains(&address)
}

/// Whether the port's component may already be running. Only the agent and an etcd under systemd start before the join.
fn may_be_running(expected: &ExpectedState, port: &ClusterPort) -> bool {
    let is_agent_port = port.condition == PortCondition::AgentPortKnown;
    expected.has_joined() || is_agent_port || is_systemd_etcd_port(expected, port)
}

fn is_systemd_etcd_port(expected: &ExpectedState, port: &ClusterPort) -> bool {
    port.listeners == HostGroup::EtcdMembers && expected.etcd.mode == EtcdMode::Systemd
}
