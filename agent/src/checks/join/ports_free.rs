use joinwright_model::names::EtcdMode;
use joinwright_model::ports::{Group, Port, Traffic, When};

use crate::checks::prelude::*;
use crate::host::network::sockets::Listener;

pub const CHECK: Check = Check {
    id: "join.ports-free",
    gates: Gate::FROM_HOST,
    // It reads every process, which the service's sandbox forbids.
    schedule: Schedule::Never,
    title: "The ports of the node's roles are free, or held by the right program",
    why: "A component whose port is taken restarts for ever. Typical holders are an earlier cluster's pods, k3s or MicroK8s, \
          a load balancer on 6443, and the etcd that its package started.",
    fix: "Stop and disable the program that is named, or move it to another port.",
    preconditions: &[],
    judge,
};

fn problem(facts: &Facts, port: &Port, listeners: &[&Listener]) -> Fact<Option<Verdict>> {
    let expected = &facts.expected;
    let own_etcd = port.on == Group::EtcdMembers && expected.etcd.mode == EtcdMode::Systemd;
    let is_rightful = |listener: &&Listener| {
        let is_right_program = listener
            .holder
            .as_ref()
            .is_some_and(|holder| port.programs.contains(&holder.name.as_str()));
        // A package's own etcd has the right name, and listens on localhost alone.
        let address = listener.address.ip();
        let is_ours =
            expected.addresses.is_empty() || address.is_unspecified() || expected.addresses.contains(&address);
        is_right_program
            && if own_etcd {
                is_ours
            } else {
                expected.has_joined() || port.when == When::Agent
            }
    };
    let Some(first) = listeners.first().filter(|_| !listeners.iter().any(is_rightful)) else {
        return Ok(None);
    };
    let holder = match &first.holder {
        Some(process) => format!("{} (process {})", process.name, process.id),
        // A tunnel's socket is the kernel's. One from an earlier cluster is join.leftovers' to report.
        None if port.programs.is_empty() => return Ok(None),
        None if *facts.is_root()? => "a process outside this host's view".to_owned(),
        None if expected.has_joined() || own_etcd || port.when == When::Agent => {
            return Err(FactError::new(format!(
                "cannot see who holds {}: Permission denied",
                port.traffic
            )));
        }
        None => "a process that only root can name".to_owned(),
    };
    let verdict = Verdict::fail(
        format!(
            "port {} is needed for the {}, and is held by {holder}",
            port.traffic, port.purpose
        ),
        CHECK.fix,
    );
    Ok(Some(
        verdict.citing(
            listeners
                .iter()
                .map(|listener| format!("it listens on {}", listener.address)),
        ),
    ))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let listeners = facts.listeners()?;
    let mut ports = facts.expected.layout().ports_on(&facts.expected.roles);
    ports.retain(|port| matches!(port.traffic, Traffic::Tcp(_) | Traffic::Udp(_)));
    let problems = ports.iter().filter_map(|port| {
        let on_port: Vec<_> = listeners
            .iter()
            .filter(|listener| listener.traffic == port.traffic)
            .collect();
        Verdict::of_part(problem(facts, port, &on_port))
    });
    let summary = format!(
        "no other program holds {}",
        join(ports.iter().map(|port| port.traffic), ", ")
    );
    Ok(Verdict::pass(summary).unless(problems))
}
