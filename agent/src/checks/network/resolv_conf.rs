use crate::checks::prelude::*;
use crate::facts::network::{PodResolver, RESOLVED_UPSTREAM};

pub const CHECK: Check = Check {
    id: "network.resolv-conf",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The kubelet's resolv.conf exists, and will not make CoreDNS loop",
    why: "The kubelet starts no pod if the file is missing, as happens when a joining node inherits the first node's path. \
          CoreDNS forwards to the servers in it; a loopback address there is CoreDNS itself, and it crashes.",
    fix: "Set `resolvConf` in this node's `kubeletConfiguration` to a file that names the real servers.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let PodResolver {
        path,
        chosen_by,
        servers,
    } = facts.pod_resolver()?;
    let chosen = format!("the path comes from {chosen_by}");
    let Some(servers) = servers else {
        return Ok(match path.as_str() {
            "" => Verdict::pass("the kubelet is told to hand pods no resolv.conf"),
            _ => Verdict::fail(format!("the kubelet's resolv.conf, {path}, does not exist"), CHECK.fix).because(chosen),
        });
    };
    let loopback = servers
        .iter()
        .filter(|server| server.address.is_loopback() || server.address.is_unspecified());
    let mut problems: Vec<_> = loopback
        .map(|server| {
            let stub = (server.address.to_string() == "127.0.0.53")
                .then(|| format!("systemd-resolved keeps the real servers in {RESOLVED_UPSTREAM}"));
            Verdict::fail(
                "the kubelet's resolv.conf names a loopback server, so CoreDNS will forward to itself",
                CHECK.fix,
            )
            .because(format!("{} names {}", server.place, server.address))
            .because(&chosen)
            .citing(stub)
        })
        .collect();
    if servers.is_empty() {
        problems.push(Verdict::warn(
            format!("{path} names no server, and CoreDNS does not start without one"),
            "Add a nameserver line.",
        ));
    }
    Ok(Verdict::pass(format!(
        "{path} names {}",
        join(servers.iter().map(|server| server.address), ", ")
    ))
    .unless(problems))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::network::name_servers_in;

    #[test]
    fn a_missing_file_and_a_loop_fail() {
        let with = |text: Option<&str>| {
            let servers = text.map(|text| name_servers_in(&TextFile::new("/r", text)));
            judge(
                &given!(worker(); pod_resolver = PodResolver { path: "/r".into(), chosen_by: "the first node".into(), servers }),
            )
        };
        says(
            with(Some("#nameserver ::1\nnameserver fe80::1%eth0")),
            Pass,
            "names fe80::1",
        );
        says(
            with(Some("nameserver 192.0.2.1\nnameserver\t127.0.0.53 # stub")),
            Fail,
            "/r:2 names 127.0.0.53",
        );
        says(with(Some("search lan")), Warn, "no server");
        says(with(None), Fail, "comes from the first node");
    }
}
