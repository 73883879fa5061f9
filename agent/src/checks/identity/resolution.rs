//! Checks the addresses to which the node's name and `localhost` resolve on this host.

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::facts::identity::ResolvedAddress;
use crate::host::network::links::Links;

pub const CHECK: Check = Check {
    id: "identity.resolution",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The node's name resolves to this host's address, and localhost to loopback",
    why: "Programs on the host, including pods with `hostNetwork`, find their own address by looking up the host \
          name. If that gives 127.0.1.1 or an old address, they advertise an address that no other node can reach. \
          Health probes and etcd's clients use localhost.",
    fix: "Correct or remove the line of /etc/hosts that the finding names. `joinwright-agent apply BUNDLE` puts the \
          node's name in a marked block of that file, and does not change the other lines.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let expected = &facts.expected;
    let resolution = facts.name_resolution()?;
    let links = facts.links()?;

    let mut problems = check_localhost(&resolution.localhost);
    problems.extend(check_node_name(expected, links, &resolution.node_name));
    if expected.has_bundle() {
        problems.extend(Verdict::problem_or_unknown(check_cloud_init_keeps_hosts_file(facts)));
    }

    let addresses = join(resolution.node_name.iter().map(|(address, _)| address), ", ");
    let summary = format!("{} resolves to {addresses}, and localhost to loopback", expected.name);
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

fn check_localhost(answers: &[ResolvedAddress]) -> Vec<Verdict> {
    if answers.is_empty() {
        let advice = "Add `127.0.0.1 localhost` to /etc/hosts.";
        return vec![Verdict::fail("localhost does not resolve", advice)];
    }

    let mut problems = Vec::new();
    for answer in answers.iter().filter(|(address, _)| !address.is_loopback()) {
        let summary = "localhost resolves to an address that is not loopback";
        let verdict = Verdict::fail(summary, "Remove localhost from that entry.");
        problems.push(verdict.with_evidence(describe_answer("localhost", answer)));
    }
    problems
}

fn check_node_name(expected: &ExpectedState, links: &Links, answers: &[ResolvedAddress]) -> Vec<Verdict> {
    let name = &expected.name;
    if answers.is_empty() {
        let advice = expected.advise_manual_fix_or_apply(&format!("Add {name} to /etc/hosts"));
        return vec![Verdict::warn(format!("{name} does not resolve"), advice)];
    }

    let advice = format!("Remove {name} from that entry.");
    let mut problems = Vec::new();
    for answer in answers {
        let (address, hosts_line) = answer;
        let problem = if address.is_loopback() {
            let summary = format!("{name} resolves to {address}, which only this host can reach");
            Verdict::warn(summary, &advice)
        } else if links.find_address(*address).is_none() && !expected.addresses.contains(address) {
            // An answer from DNS is only a warning, because it may be a public address that NAT maps to this host.
            let summary = format!("{name} resolves to {address}, which is not this host's address");
            Verdict::fail_or_warn(hosts_line.is_some(), summary, &advice)
        } else {
            continue;
        };
        problems.push(problem.with_evidence(describe_answer(name, answer)));
    }
    problems
}

fn describe_answer(name: &str, (address, hosts_line): &ResolvedAddress) -> String {
    match hosts_line {
        Some(line) => format!("{line} gives {address} for {name}"),
        None => format!("the resolver gives {address} for {name}"),
    }
}

fn check_cloud_init_keeps_hosts_file(facts: &Facts) -> FactResult<Option<Verdict>> {
    if let Some(cloud_init) = facts.cloud_init()?
        && let Some(line) = &cloud_init.manage_etc_hosts_line
    {
        let summary = "cloud-init will rewrite /etc/hosts at the next boot, without the cluster's names";
        let verdict = Verdict::warn(summary, "Set manage_etc_hosts to false.");
        return Ok(Some(verdict.with_evidence(format!("{line} turns manage_etc_hosts on"))));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::identity::{NameResolution, find_in_hosts_file};

    fn check_with_hosts_file(text: &str) -> FactResult<Verdict> {
        let hosts_file = TextFile::new("hosts", text);
        let answers = NameResolution {
            node_name: find_in_hosts_file(&hosts_file, "w1"),
            localhost: find_in_hosts_file(&hosts_file, "localhost"),
        };
        let interfaces = links(&["eth0 192.0.2.21/24"], &[]);
        evaluate(&given!(worker(); name_resolution = answers, links = interfaces, cloud_init = None))
    }

    #[test]
    fn the_nodes_name_must_resolve_to_this_hosts_address() {
        assert_verdict(
            check_with_hosts_file("::1 localhost\n192.0.2.21 w1\n192.0.2.9 old # w1"),
            Pass,
            "192.0.2.21",
        );
        assert_verdict(
            check_with_hosts_file("::1 localhost\n127.0.1.1\tw1.lan W1\n192.0.2.21 w1"),
            Warn,
            "hosts:2 gives 127.0.1.1 for w1",
        );
        assert_verdict(
            check_with_hosts_file("::1 localhost\n192.0.2.9 w1"),
            Fail,
            "not this host's",
        );
    }

    #[test]
    fn localhost_must_resolve_to_loopback() {
        assert_verdict(
            check_with_hosts_file("192.0.2.21 w1 localhost"),
            Fail,
            "hosts:1 gives 192.0.2.21 for localhost",
        );
        assert_verdict(
            check_with_hosts_file("192.0.2.21 w1"),
            Fail,
            "localhost does not resolve",
        );
    }
}
