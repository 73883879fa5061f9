use joinwright_model::ports::Traffic;
use joinwright_model::report::Status;

use crate::checks::prelude::*;
use crate::facts::cluster::{Path, Target};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::need::Need;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;
use crate::peer::visit;

pub const CHECK: Check = Check {
    id: "firewall.reachable",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The cluster's TCP ports can be reached from here",
    why: "A blocked port shows as a timeout somewhere else, minutes later. A connection is tried to each port that the port \
          table gives for this node and a peer. A refusal proves the path, since the other host answered; silence or an ICMP \
          error is a firewall. A firewall that answers with a reset looks like a refusal. Unlike peer.paths it needs no agent there. A \
          control plane tries up to 64 workers, and only warns about them, since one worker does not stop it from joining. \
          A joined node warns of a server that has yet to join, or is unknown if it cannot tell. A host that is silent on \
          every port may be off, so `bootstrap` warns of it and goes on.",
    fix: "Open the port to this node's address, on the other host or on whatever lies between. docs/ports.md has the table.",
    preconditions: &[],
    judge,
};

fn describe(path: &Path) -> String {
    format!("{} on {}, {}: {}", path.purpose, path.host, path.address, path.reach)
}

fn problem(paths: &[Path], path: &Path) -> Option<Verdict> {
    let (host, port) = (&path.host, path.address.port());
    let answers = |other: &Path| matches!(other.reach, Reach::Open | Reach::Refused);
    let of_host = || paths.iter().filter(|other| other.host == *host);
    let (status, summary, advice) = match &path.reach {
        Reach::Open | Reach::Refused => return None,
        // Clients move on to the name's next address; and a virtual address that is not up is cluster.api's to judge.
        _ if path.target == Target::Endpoint && (path.reach == Reach::HostDown || of_host().any(answers)) => {
            return None;
        }
        Reach::HostDown => (
            Status::Unknown,
            format!("{host} is down, so the path to it cannot be tried"),
            "Start it, and check again.".into(),
        ),
        Reach::Failed(_) => (
            Status::Unknown,
            format!("the path to {host} cannot be tried"),
            "Check again.".into(),
        ),
        Reach::NoRoute => (
            Status::Fail,
            format!("there is no route to {host}"),
            "Add a route, or correct the address.".to_owned(),
        ),
        Reach::Filtered if !of_host().any(|other| answers(other) || matches!(other.reach, Reach::Rejected(_))) => (
            Status::Fail,
            format!("port {port} on {host} is filtered, or the host is off"),
            format!("If {host} is running, open {port}/tcp to this node, there or on the way."),
        ),
        Reach::Filtered | Reach::Rejected(_) => (
            Status::Fail,
            format!("port {port} on {host} is filtered"),
            format!("Open {port}/tcp to this node, on {host} or on the way."),
        ),
    };
    let status = if path.target == Target::Worker {
        Status::Warn
    } else {
        status
    };
    // The other host may have yet to boot, or to apply its bundle.
    Some(
        Verdict::problem(status, summary, advice)
            .because(describe(path))
            .awaited_if(path.reach != Reach::NoRoute),
    )
}

/// A blocked path weighs less if the host at its end is off, or has yet to join.
fn weigh(facts: &Facts, paths: &[Path], path: &Path, verdict: Verdict) -> Verdict {
    let Some(plan) = facts
        .expected
        .plan()
        .filter(|_| path.target == Target::Server && path.reach != Reach::NoRoute)
    else {
        return verdict;
    };
    // One dead member of someone else's etcd is etcd.reachable's to weigh.
    let Some(peer) = plan.find(&path.host) else {
        return verdict.peers_fault_if(true);
    };
    let mut meetings = facts.meetings().into_iter().flat_map(|meetings| &meetings.others);
    let Some(meeting) = meetings.find(|meeting| meeting.peer.name == peer.name) else {
        return verdict;
    };
    let answers = |other: &Path| other.host == path.host && matches!(other.reach, Reach::Open | Reach::Refused);
    let is_blocked = |trouble: &RequestError| matches!(trouble, RequestError::Connection(reach) if reach.is_blocked());
    match &meeting.visit {
        Ok(visit) if facts.expected.has_joined() && !visit.greeting.welcome.has_joined => Verdict {
            status: Status::Warn,
            ..verdict
        },
        // A worker cannot look the Node up, so for it only a host whose agent is out of reach too may be new.
        Err(trouble) if facts.may_be_new(peer) && (facts.expected.is_control_plane() || is_blocked(trouble)) => {
            Verdict {
                status: Status::Unknown,
                is_peers_fault: true,
                ..verdict
            }
        }
        Err(trouble) => verdict.peers_fault_if(is_blocked(trouble) && !paths.iter().any(answers)),
        Ok(_) => verdict,
    }
}

fn problem_with_cause(facts: &Facts, paths: &[Path], path: &Path) -> Option<Verdict> {
    let mut verdict = problem(paths, path)?;
    verdict.blocked_by = named_better_by(facts, path);
    let is_blocked_elsewhere = verdict.status == Status::Fail && verdict.blocked_by != Some("firewall.outbound");
    Some(if is_blocked_elsewhere {
        weigh(facts, paths, path, verdict)
    } else {
        verdict
    })
}

/// The check that can name the rule behind a blocked path.
fn named_better_by(facts: &Facts, path: &Path) -> Option<&'static str> {
    let (address, port) = (path.address.ip(), path.address.port());
    let is_about_it = |need: &&Need| {
        need.opening.way == Direction::Out
            && need.opening.ports == Some((port, port))
            && need.remotes.iter().any(|net| net.contains(&address))
    };
    let is_blocked_here = |need: &Need| {
        let obstacles = facts
            .rules_now()
            .and_then(|rules| facts.obstacles(need, rules))
            .unwrap_or_default();
        obstacles
            .iter()
            .any(|it| it.stop.doubt.is_none() && it.remotes.iter().any(|net| net.contains(&address)))
    };
    if facts
        .needs()
        .into_iter()
        .flatten()
        .filter(is_about_it)
        .any(is_blocked_here)
    {
        return Some("firewall.outbound");
    }
    facts.expected.bundle()?;
    match &facts
        .meetings()
        .ok()?
        .others
        .iter()
        .find(|meeting| meeting.peer.addresses.primary() == address)?
        .visit
    {
        Ok(visit) => {
            let is_same = |it: &&visit::Path| it.is_outward && it.sent.probe.traffic == Traffic::Tcp(port);
            visit
                .paths
                .iter()
                .filter(is_same)
                .any(|it| it.state.is_blocked())
                .then_some("peer.paths")
        }
        Err(RequestError::Connection(reach)) if *reach == path.reach => Some("peer.agents"),
        Err(_) => None,
    }
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let paths = facts.paths()?;
    let having = |reach: Reach| paths.iter().filter(|path| path.reach == reach).count();
    let (open, refused) = (having(Reach::Open), having(Reach::Refused));
    // A load balancer with nothing behind it yet may be silent, which cluster.api warns of.
    let is_early = |path: &&Path| {
        facts.expected.is_about_to_found() && path.target == Target::Endpoint && path.reach == Reach::Filtered
    };
    let problem = |path| problem_with_cause(facts, paths, path);
    let fine = match open + refused {
        0 => Verdict::skip("no port of another host is there to try"),
        tried => Verdict::pass(format!(
            "{} can be reached: {open} open, {refused} with nothing listening yet",
            count(tried, "port")
        )),
    };
    Ok(fine
        .citing(paths.iter().map(describe))
        .unless(paths.iter().filter(|path| !is_early(path)).filter_map(problem)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    fn with(target: Target, reaches: &[Reach]) -> Fact<Verdict> {
        let path = |(reach, port): (&Reach, u16)| Path {
            host: "cp1".into(),
            target,
            purpose: "etcd",
            address: ([192, 0, 2, 11], port).into(),
            reach: reach.clone(),
        };
        judge(&given!(control_plane(); paths = reaches.iter().zip(2379..).map(path).collect()))
    }

    #[test]
    fn a_silent_load_balancer_does_not_hold_up_the_founder() {
        let on = |host| {
            let address = ([192, 0, 2, 10], 6443).into();
            let path = Path {
                host: "lb".into(),
                target: Target::Endpoint,
                purpose: "",
                address,
                reach: Reach::Filtered,
            };
            judge(&given!(host; paths = vec![path]))
        };
        says(on(founder()), Skip, "filtered");
        says(on(worker()), Fail, "is filtered");
    }

    #[test]
    fn refused_is_told_from_filtered() {
        says(
            with(Target::Server, &[Reach::Open, Reach::Refused]),
            Pass,
            "1 open, 1 with nothing listening",
        );
        says(
            with(Target::Server, &[Reach::Open, Reach::Filtered]),
            Fail,
            "port 2380 on cp1 is filtered\n",
        );
        says(
            with(Target::Server, &[Reach::Filtered, Reach::Filtered]),
            Fail,
            "or the host is off",
        );
        says(with(Target::Server, &[Reach::HostDown]), Unknown, "cp1 is down");
        says(
            with(Target::Worker, &[Reach::Rejected(None)]),
            Warn,
            "a firewall rejects it",
        );
    }
}
