use crate::checks::prelude::*;
use crate::facts::identity::Answer;

pub const CHECK: Check = Check {
    id: "identity.resolution",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The node's own name and localhost resolve as they should",
    why: "Programs on the host's network find their own address by looking up the host name; 127.0.1.1 or an old \
          address makes them advertise one that no other node can reach. Health probes and etcd's clients use localhost.",
    fix: "Correct or remove the line of /etc/hosts that is named. `apply` keeps the node's name in a block of its own, \
           and leaves the other lines alone.",
    preconditions: &[],
    judge,
};

fn source(name: &str, (address, place): &Answer) -> String {
    let source = place.as_ref().map_or("the resolver".to_owned(), ToString::to_string);
    format!("{source} gives {address} for {name}")
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, found, links) = (&facts.expected, facts.resolution()?, facts.links()?);
    let (name, mut problems) = (&expected.name, Vec::new());
    if found.localhost.is_empty() {
        problems.push(Verdict::fail(
            "localhost does not resolve",
            "Add `127.0.0.1 localhost` to /etc/hosts.",
        ));
    }
    for answer in found.localhost.iter().filter(|(address, _)| !address.is_loopback()) {
        let verdict = Verdict::fail(
            "localhost resolves to an address that is not loopback",
            "Take localhost out of that entry.",
        );
        problems.push(verdict.because(source("localhost", answer)));
    }
    if found.own.is_empty() {
        problems.push(Verdict::warn(
            format!("{name} does not resolve"),
            expected.or_apply("Add it to /etc/hosts"),
        ));
    }
    for answer @ (address, place) in &found.own {
        let advice = format!("Take {name} out of that entry.");
        if address.is_loopback() {
            let verdict = Verdict::warn(
                format!("{name} resolves to {address}, which only this host can reach"),
                advice,
            );
            problems.push(verdict.because(source(name, answer)));
        } else if links.find(*address).is_none() && !expected.addresses.contains(address) {
            // DNS may rightly give a public address that is translated to ours.
            let summary = format!("{name} resolves to {address}, which is not this host's");
            problems.push(Verdict::fail_or_warn(place.is_some(), summary, advice).because(source(name, answer)));
        }
    }
    if expected.has_bundle() {
        problems.extend(Verdict::of_part(rewritten_at_boot(facts)));
    }
    let addresses = join(found.own.iter().map(|(address, _)| address), ", ");
    Ok(Verdict::pass(format!("{name} resolves to {addresses}, and localhost to loopback")).unless(problems))
}

fn rewritten_at_boot(facts: &Facts) -> Fact<Option<Verdict>> {
    Ok(facts
        .cloud_init()?
        .as_ref()
        .and_then(|cloud| cloud.rewrites_hosts.as_ref())
        .map(|place| {
            Verdict::warn(
                "cloud-init will rewrite /etc/hosts at the next boot, without the cluster's names",
                "Set it to false.",
            )
            .because(format!("{place} turns manage_etc_hosts on"))
        }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::identity::{Resolution, in_hosts};

    #[test]
    fn the_line_at_fault_is_named() {
        let with = |hosts: &str| {
            let hosts = TextFile::new("hosts", hosts);
            let resolution = Resolution {
                own: in_hosts(&hosts, "w1"),
                localhost: in_hosts(&hosts, "localhost"),
            };
            judge(
                &given!(worker(); resolution = resolution, links = links(&["eth0 192.0.2.21/24"], &[]), cloud_init = None),
            )
        };
        says(
            with("::1 localhost\n192.0.2.21 w1\n192.0.2.9 old # w1"),
            Pass,
            "192.0.2.21",
        );
        says(
            with("::1 localhost\n127.0.1.1\tw1.lan W1\n192.0.2.21 w1"),
            Warn,
            "hosts:2 gives 127.0.1.1 for w1",
        );
        says(with("::1 localhost\n192.0.2.9 w1"), Fail, "not this host's");
        says(
            with("192.0.2.21 w1 localhost"),
            Fail,
            "hosts:1 gives 192.0.2.21 for localhost",
        );
        says(with("192.0.2.21 w1"), Fail, "localhost does not resolve");
    }
}
