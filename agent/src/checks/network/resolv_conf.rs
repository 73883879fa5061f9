//! Checks the resolv.conf that the kubelet gives to pods, and from which CoreDNS takes its upstream servers.

use crate::checks::prelude::*;
use crate::facts::dns::{NameServer, SYSTEMD_RESOLV_CONF};

pub const CHECK: Check = Check {
    id: "network.resolv-conf",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The kubelet's resolv.conf exists, and will not make CoreDNS loop",
    why: "The kubelet takes the pods' DNS servers from the file that its setting `resolvConf` names. It starts no pod \
          if that file is missing, which can happen when a joining node inherits the first node's path. CoreDNS \
          forwards queries to the servers in the file. With a loopback address there, it forwards to itself, and \
          crashes. A node's own kubelet settings go under its key `kubeletConfiguration` in the cluster file (the \
          YAML file that describes the cluster).",
    fix: "Set `resolvConf` in this node's `kubeletConfiguration` to a file that names the real DNS servers.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

/// The address of systemd-resolved's stub resolver.
const RESOLVED_STUB: &str = "127.0.0.53";

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let resolv_conf = facts.pod_resolver()?;
    let path = &resolv_conf.path;
    let path_origin = format!("the path comes from {}", resolv_conf.path_origin);

    let Some(servers) = &resolv_conf.servers else {
        if path.is_empty() {
            return Ok(Verdict::pass("the kubelet is configured to give pods no resolv.conf"));
        }
        let summary = format!("the kubelet's resolv.conf, {path}, does not exist");
        return Ok(Verdict::fail(summary, CHECK.fix).with_evidence(path_origin));
    };
    if servers.is_empty() {
        let summary = format!("{path} names no server, and CoreDNS does not start without one");
        return Ok(Verdict::warn(summary, "Add a nameserver line."));
    }

    let problems = servers
        .iter()
        .filter_map(|server| check_not_loopback(server, &path_origin));
    let addresses = join(servers.iter().map(|server| server.address), ", ");
    Ok(Verdict::pass(format!("{path} names {addresses}")).or_worst_of(problems))
}

fn check_not_loopback(server: &NameServer, path_origin: &str) -> Option<Verdict> {
    if !server.address.is_loopback() && !server.address.is_unspecified() {
        return None;
    }

    let summary = "the kubelet's resolv.conf names a loopback server, so CoreDNS will forward to itself";
    let mut verdict = Verdict::fail(summary, CHECK.fix)
        .with_evidence(format!("{} names {}", server.location, server.address))
        .with_evidence(path_origin);
    if server.address.to_string() == RESOLVED_STUB {
        verdict = verdict.with_evidence(format!(
            "systemd-resolved lists the real servers in {SYSTEMD_RESOLV_CONF}"
        ));
    }
    Some(verdict)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::dns::{PodResolvConf, parse_name_servers};

    fn check_with_file(text: Option<&str>) -> FactResult<Verdict> {
        let resolv_conf = PodResolvConf {
            path: "/r".into(),
            path_origin: "the first node".into(),
            servers: text.map(|text| parse_name_servers(&TextFile::new("/r", text))),
        };
        evaluate(&given!(worker(); pod_resolver = resolv_conf))
    }

    #[test]
    fn a_loopback_server_fails() {
        let commented_out = "#nameserver ::1\nnameserver fe80::1%eth0";
        assert_verdict(check_with_file(Some(commented_out)), Pass, "names fe80::1");

        let with_stub = "nameserver 192.0.2.1\nnameserver\t127.0.0.53 # stub";
        assert_verdict(check_with_file(Some(with_stub)), Fail, "/r:2 names 127.0.0.53");
    }

    #[test]
    fn the_file_must_exist_and_name_a_server() {
        assert_verdict(check_with_file(Some("search lan")), Warn, "no server");
        assert_verdict(check_with_file(None), Fail, "comes from the first node");
    }
}
