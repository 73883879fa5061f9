//! Checks, with real connections, that this host can reach the TCP ports that it needs on other hosts.

use ipnet::IpNet;
use joinwright_model::ports::Traffic;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::facts::peer_probes::ProbedPeer;
use crate::facts::port_probes::{PortProbe, ProbeTarget};
use crate::firewall::evaluate::required_traffic::RequiredTraffic;
use crate::firewall::rules::flow::Direction;
use crate::host::network::reachability::Reachability;
use crate::host::network::request_error::RequestError;

pub const CHECK: Check = Check {
    id: "firewall.reachable",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The cluster's TCP ports can be reached from here",
    why: "This check connects to each TCP port that this node needs on another host. Without it, a blocked port shows \
          only minutes later, as a timeout somewhere else. A refused connection counts as reachable, because the \
          other host answered. No answer, or an ICMP error, counts as blocked. The check needs no agent on the other \
          host, but it misses a firewall that answers with a TCP reset; the check peer.paths finds that. A control \
          plane tries up to 64 workers, and only warns about them, because it can join without them. After this node \
          has joined, it also only warns about a control plane or etcd member that has not joined yet. If the check \
          cannot tell whether that host has joined, the result is `unknown`. A host that answers on no port may be \
          off, so `joinwright-agent bootstrap` warns about it and goes on.",
    fix: "Open the port to this node's address, on the other host or in any firewall between the two. docs/ports.md \
          lists the ports.",
    preconditions: &[],
    evaluate,
};

/// The id of the check that reports connections which this host's own firewall blocks.
const OUTBOUND_CHECK: &str = "firewall.outbound";

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let probes = facts.port_probes()?;
    let open = probes
        .iter()
        .filter(|probe| probe.reachability == Reachability::Open)
        .count();
    let refused = probes
        .iter()
        .filter(|probe| probe.reachability == Reachability::Refused)
        .count();
    let verdict = match open + refused {
        0 => Verdict::skip("there is no port on another host to connect to"),
        reachable => Verdict::pass(format!(
            "{} can be reached: {open} open, {refused} with nothing listening yet",
            pluralise(reachable, "port")
        )),
    };

    let problems = probes
        .iter()
        .filter(|probe| !is_silent_endpoint_before_init(facts, probe))
        .filter_map(|probe| find_problem(facts, probes, probe));
    Ok(verdict
        .with_evidence_lines(probes.iter().map(describe_probe))
        .or_worst_of(problems))
}

/// Whether `probe` got no answer from the API endpoint before `kubeadm init`. A load balancer has no API server behind
/// it then, and may stay silent. The check cluster.api warns of that.
fn is_silent_endpoint_before_init(facts: &Facts, probe: &PortProbe) -> bool {
    facts.expected.is_about_to_init()
        && probe.target == ProbeTarget::ApiEndpoint
        && probe.reachability == Reachability::Filtered
}

fn describe_probe(probe: &PortProbe) -> String {
    format!(
        "{} on {}, {}: {}",
        probe.purpose, probe.host, probe.address, probe.reachability
    )
}

/// Whether `host` has accepted or refused a connection on any port.
fn host_answers(probes: &[PortProbe], host: &str) -> bool {
    probes
        .iter()
        .any(|probe| probe.host == host && matches!(probe.reachability, Reachability::Open | Reachability::Refused))
}

/// Whether a firewall has rejected a connection to any port of `host`.
fn host_has_rejected_port(probes: &[PortProbe], host: &str) -> bool {
    probes
        .iter()
        .any(|probe| probe.host == host && matches!(probe.reachability, Reachability::Rejected(_)))
}

/// The problem that `probe` shows, if any, adjusted for what else is known about its cause. `probes` has the results
/// for all ports.
fn find_problem(facts: &Facts, probes: &[PortProbe], probe: &PortProbe) -> Option<Verdict> {
    let mut problem = problem_from_probes(probes, probe)?;
    problem.explained_by_check = check_that_reports_cause(facts, probe);

    let is_blocked_beyond_this_host =
        problem.status == Status::Fail && problem.explained_by_check != Some(OUTBOUND_CHECK);
    if is_blocked_beyond_this_host {
        return Some(adjust_for_state_of_peer(facts, probes, probe, problem));
    }
    Some(problem)
}

/// The problem that `probe` shows, judged by the probes alone.
fn problem_from_probes(probes: &[PortProbe], probe: &PortProbe) -> Option<Verdict> {
    let host = &probe.host;
    let port = probe.address.port();
    // Two cases are no problem at the API endpoint. If another of its addresses answers, clients use that one. If it is
    // a virtual IP that is not up, cluster.api reports that.
    if probe.target == ProbeTarget::ApiEndpoint
        && (probe.reachability == Reachability::HostDown || host_answers(probes, host))
    {
        return None;
    }

    let mut problem = match &probe.reachability {
        Reachability::Open | Reachability::Refused => return None,
        Reachability::HostDown => Verdict::problem(
            Status::Unknown,
            format!("{host} is down, so its ports cannot be tested"),
            format!("Start {host}, and check again."),
        ),
        // The attempt failed on this host, which says nothing about the other one.
        Reachability::Failed(_) => Verdict::problem(
            Status::Unknown,
            format!("the connection to {host} could not be attempted"),
            "Check again.",
        ),
        Reachability::NoRoute => Verdict::fail(
            format!("there is no route to {host}"),
            "Add a route, or correct the address.",
        ),
        Reachability::Filtered if !host_answers(probes, host) && !host_has_rejected_port(probes, host) => {
            Verdict::fail(
                format!("port {port} on {host} is filtered, or the host is off"),
                format!("If {host} is running, open {port}/tcp to this node, on {host} or in a firewall in between."),
            )
        }
        Reachability::Filtered | Reachability::Rejected(_) => Verdict::fail(
            format!("port {port} on {host} is filtered"),
            format!("Open {port}/tcp to this node, on {host} or in a firewall in between."),
        ),
    };
    if probe.target == ProbeTarget::Worker {
        problem.status = Status::Warn;
    }

    // The other host may not have booted yet, or may not have run `apply` yet.
    let may_go_away = probe.reachability != Reachability::NoRoute;
    Some(problem.with_evidence(describe_probe(probe)).retryable_if(may_go_away))
}

/// Lowers the severity of a blocked port on a control plane or etcd member (the peer) that may be off or not joined.
fn adjust_for_state_of_peer(facts: &Facts, probes: &[PortProbe], probe: &PortProbe, mut problem: Verdict) -> Verdict {
    let expected = &facts.expected;
    if !expected.has_bundle()
        || probe.target != ProbeTarget::ControlPlaneOrEtcd
        || probe.reachability == Reachability::NoRoute
    {
        return problem;
    }
    let Some(peer) = expected.find_node(&probe.host) else {
        // A host that is not in the bundle is a member of an external etcd. The check etcd.reachable decides whether
        // one dead member matters.
        return problem.only_warn_in_bootstrap();
    };
    let Some(probed_peer) = probed_peers(facts).iter().find(|probed| probed.peer.name == peer.name) else {
        return problem;
    };

    match &probed_peer.result {
        Ok(result) => {
            if expected.has_joined() && !result.check_in.reply.has_joined {
                problem.status = Status::Warn;
            }
            problem
        }
        Err(error) => {
            let is_agent_blocked = matches!(error, RequestError::Connection(reachability) if reachability.is_blocked());
            // A new peer keeps its ports closed until `joinwright-agent apply` has run there. A control plane can tell
            // whether the peer is new by looking for its Node. A worker cannot, so it assumes that the peer is new only
            // if the port of the peer's agent is blocked too.
            if facts.peer_may_be_new(peer) && (expected.is_control_plane() || is_agent_blocked) {
                problem.status = Status::Unknown;
                return problem.only_warn_in_bootstrap();
            }
            let may_be_off = is_agent_blocked && !host_answers(probes, &probe.host);
            problem.only_warn_in_bootstrap_if(may_be_off)
        }
    }
}

/// The results of contacting the other nodes' agents. There are none if that fact is unreadable.
fn probed_peers(facts: &Facts) -> &[ProbedPeer] {
    match facts.peer_probes() {
        Ok(results) => &results.peers,
        Err(_) => &[],
    }
}

/// The id of another check that reports the same blocked port, and can say more about the cause.
fn check_that_reports_cause(facts: &Facts, probe: &PortProbe) -> Option<&'static str> {
    if let Ok(required) = facts.required_traffic()
        && required.iter().any(|traffic| is_blocked_locally(facts, traffic, probe))
    {
        return Some(OUTBOUND_CHECK);
    }
    if !facts.expected.has_bundle() {
        return None;
    }

    let probed_peer = probed_peers(facts)
        .iter()
        .find(|probed| probed.peer.addresses.primary() == probe.address.ip())?;
    match &probed_peer.result {
        Ok(result) => {
            let traffic = Traffic::Tcp(probe.address.port());
            let is_blocked_for_agents_too = result.paths.iter().any(|path| {
                path.is_outbound && path.sender_report.probe.traffic == traffic && path.status.is_blocked()
            });
            if is_blocked_for_agents_too {
                Some("peer.paths")
            } else {
                None
            }
        }
        Err(RequestError::Connection(reachability)) if *reachability == probe.reachability => Some("peer.agents"),
        Err(_) => None,
    }
}

/// Whether `traffic` includes the connection of `probe`, and this host's firewall blocks that for certain.
fn is_blocked_locally(facts: &Facts, traffic: &RequiredTraffic, probe: &PortProbe) -> bool {
    let port = probe.address.port();
    let covers_address = |subnets: &[IpNet]| subnets.iter().any(|subnet| subnet.contains(&probe.address.ip()));
    let includes_probe = traffic.allow_rule_template.direction == Direction::Out
        && traffic.allow_rule_template.ports == Some((port, port))
        && covers_address(&traffic.remotes);
    if !includes_probe {
        return false;
    }

    let Ok(live_rules) = facts.live_firewall_rules() else {
        return false;
    };
    let blocking_rules = facts.blocking_rules(traffic, live_rules).unwrap_or_default();
    blocking_rules
        .iter()
        .any(|blocking| blocking.blocked.uncertain_rule.is_none() && covers_address(&blocking.remotes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    /// Runs the check on a control plane that got these results for the ports of cp1, from 2379 upwards.
    fn evaluate_results(target: ProbeTarget, results: &[Reachability]) -> FactResult<Verdict> {
        let mut probes = Vec::new();
        for (reachability, port) in results.iter().zip(2379..) {
            probes.push(PortProbe {
                host: "cp1".into(),
                target,
                purpose: "etcd",
                address: ([192, 0, 2, 11], port).into(),
                reachability: reachability.clone(),
            });
        }
        evaluate(&given!(control_plane(); port_probes = probes))
    }

    #[test]
    fn a_load_balancer_that_does_not_answer_is_tolerated_only_before_kubeadm_init() {
        let evaluate_on = |host| {
            let probe = PortProbe {
                host: "lb".into(),
                target: ProbeTarget::ApiEndpoint,
                purpose: "",
                address: ([192, 0, 2, 10], 6443).into(),
                reachability: Reachability::Filtered,
            };
            evaluate(&given!(host; port_probes = vec![probe]))
        };
        assert_verdict(evaluate_on(first_control_plane()), Skip, "filtered");
        assert_verdict(evaluate_on(worker()), Fail, "is filtered");
    }

    #[test]
    fn a_refused_connection_passes_and_a_filtered_one_does_not() {
        assert_verdict(
            evaluate_results(
                ProbeTarget::ControlPlaneOrEtcd,
                &[Reachability::Open, Reachability::Refused],
            ),
            Pass,
            "1 open, 1 with nothing listening",
        );
        assert_verdict(
            evaluate_results(
                ProbeTarget::ControlPlaneOrEtcd,
                &[Reachability::Open, Reachability::Filtered],
            ),
            Fail,
            "port 2380 on cp1 is filtered\n",
        );
        assert_verdict(
            evaluate_results(
                ProbeTarget::ControlPlaneOrEtcd,
                &[Reachability::Filtered, Reachability::Filtered],
            ),
            Fail,
            "or the host is off",
        );
        assert_verdict(
            evaluate_results(ProbeTarget::ControlPlaneOrEtcd, &[Reachability::HostDown]),
            Unknown,
            "cp1 is down",
        );
        assert_verdict(
            evaluate_results(ProbeTarget::Worker, &[Reachability::Rejected(None)]),
            Warn,
            "a firewall rejects it",
        );
    }
}
