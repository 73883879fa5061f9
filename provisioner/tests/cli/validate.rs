use crate::project::{CLUSTER, Project, edited, with_workers};

/// Each problem as `LINE KEY=VALUE: MESSAGE | ADVICE`.
#[track_caller]
fn problems(cluster_file: &str, list: &str, code: i32) -> Vec<String> {
    let project = Project::new(cluster_file);
    let result = project.json("validate cluster.yaml", code);
    assert_eq!(project.tree("").len(), 1, "validate wrote something");
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let show = |problem: &serde_json::Value| {
        let [key, value, message, advice] = ["key", "value", "message", "advice"].map(|field| text(&problem[field]));
        assert!(!advice.is_empty(), "{problem}");
        format!("{} {key}={value}: {message} | {advice}", problem["line"])
    };
    result[list].as_array().unwrap().iter().map(show).collect()
}

#[track_caller]
fn assert_one(found: &[String], start: &str, part: &str) {
    assert!(
        found.len() == 1 && found[0].starts_with(start) && found[0].contains(part),
        "wanted {start} ... {part}: {found:#?}"
    );
}

#[test]
fn each_mistake_gives_one_error_with_its_line_key_and_value() {
    let kubeadm = |settings: &str| format!("{CLUSTER}kubeadm:\n  {settings}\n");
    #[rustfmt::skip]
    let cases = [
        (edited("name: w1", "name: CP1"), "13 nodes[3].name=CP1", "the same name as nodes[0].name on line 10"),
        (edited("100.21", "100.11"), "13 nodes[3].address=198.51.100.11", "the same address"),
        (edited("name: w1", "name: w_1"), "13 nodes[3].name=w_1", "cannot hold '_'"),
        (edited("100.21", "100.021"), "13 nodes[3].address=198.51.100.021", "If you mean 198.51.100.21"),
        (edited("10.244.0.0/16", "10.96.0.0/16"), "8 network.podSubnet=10.96.0.0/16", "overlaps network.serviceSubnet"),
        (edited("  nodeSubnets: [198.51.100.0/24]\n  podSubnet: 10.244", "  podSubnet: 198.51"), "7 network.podSubnet", "contains 4 nodes"),
        (edited("10.244.0.0/16", "10.244.0.0/23"), "8 network.podSubnet=10.244.0.0/23", "Use /22 or larger"),
        (edited("control-plane, ", ""), "9 nodes=", "there is no control plane"),
        (edited("  endpoint: api.demo.example:6443\n", ""), "3 kubernetes.endpoint=", "3 control planes need one endpoint"),
        (edited("[worker]", "[wroker]"), "13 nodes[3].roles[0]=wroker", "Did you mean `worker`?"),
        (edited("[worker]", "[worker], etcd: {name: x}"), "13 nodes[3].etcd=", "does not have the role etcd"),
        (edited("podSubnet", "podSubnets"), "8 network.podSubnets=", "Did you mean `podSubnet`?"),
        (edited("name: demo", "name: demo\nname: other"), "3 name=", "line 2"),
        (edited("1.34.3", "1.30"), "4 kubernetes.version=1.30", "1.30 does not say which patch release"),
        (edited("1.34.3", "1.29.9"), "4 kubernetes.version=1.29.9", "1.30"),
        (edited("podSubnet: 10.244.0.0/16", "cni: calico-etcd"), "8 network.cni=calico-etcd", "allowWorkerAccess"),
        (edited("joinwright/v1", "joinwright/v2"), "1 apiVersion=joinwright/v2", "joinwright/v1"),
        (kubeadm("clusterConfiguration: {controlPlaneEndpoint: other}"), "15 kubeadm.clusterConfiguration.controlPlaneEndpoint", "kubernetes.endpoint"),
        (kubeadm("clusterConfiguration: {apiServer: {extraArgs: {bind-address: 198.51.100.11}}}"), "15 kubeadm", "cp1"),
        (kubeadm("kubeletConfiguration: {evictionHard: 10%}"), "15 kubeadm.kubeletConfiguration.evictionHard=10%", "Write a map"),
        (kubeadm("clusterConfiguration: {networking: [{dnsDomain: x}]}"), "15 kubeadm.clusterConfiguration.networking=", "expected a map"),
        (kubeadm("clusterConfiguration: {apiServer: {extraArgs: {audit-log-path: }}}"), "15 kubeadm", "the value is missing"),
        (kubeadm("kubeletConfiguration: {maxPods: lots}"), "15 kubeadm.kubeletConfiguration.maxPods=lots", "whole number"),
        (kubeadm("kubeProxyConfiguration: {mode: IPVS}"), "15 kubeadm.kubeProxyConfiguration.mode=IPVS", "Did you mean `ipvs`?"),
        (kubeadm("skipPhases: etcd-join").replace("1.34.3", "1.30.3"), "15 kubeadm.skipPhases", "It came with 1.31"),
        (CLUSTER.to_owned() + "etcd: {settings: {log-level: }}", "14 etcd.settings.log-level", "the value is missing"),
        (edited("cp1, address", "cp1, etcd: {dataDir: /var/run/etcd}, address"), "10 nodes[0].etcd.dataDir", "cannot keep its data here"),
        (format!("{CLUSTER}firewall: {{extraPorts: [80/sctp]}}"), "14 firewall.extraPorts[0]=80/sctp", "53/udp"),
        (format!("{CLUSTER}firewall: {{extraPorts: [2000-3000]}}"), "14 firewall.extraPorts[0]", "single addresses only"),
        (format!("{CLUSTER}firewall: {{mode: off}}"), "14 firewall.mode=off", "open, check"),
        (format!("{CLUSTER}agent: {{port: 10291}}"), "14 agent.port=10291", "of its metrics are the same"),
        (format!("{CLUSTER}agent: {{metrics: '198.51.100.11:9000'}}"), "14 agent.metrics=", "not every host has this address"),
        (format!("{CLUSTER}agent: {{metrics: 2379}}"), "14 agent.metrics=2379", "for the etcd clients"),
        (format!("{CLUSTER}agent: {{interval: 1s}}"), "14 agent.interval=1s", "from 5s to 1h"),
        (format!("{CLUSTER}agent: {{waive: {{kernel.swop: x}}}}"), "14 agent.waive", "Did you mean `kernel.swap`?"),
        (format!("{CLUSTER}agent: {{waive: {{kernel.swap: ' '}}}}"), "14 agent.waive", "needs a reason"),
        (format!("{CLUSTER}agent: {{port: 10250}}"), "14 agent.port=10250", "for the kubelet"),
        (format!("{CLUSTER}etcd: {{settings: {{listen-peer-urls: x}}}}"), "14 etcd.settings.listen-peer-urls=x", "come from `nodes`"),
        (format!("{CLUSTER}etcd: {{snapshots: {{keep: 0}}}}"), "14 etcd.snapshots.keep=0", "from 1"),
        (format!("{CLUSTER}etcd: {{snapshots: {{interval: 5s}}}}"), "14 etcd.snapshots.interval=5s", "1m"),
        (format!("{CLUSTER}etcd: {{snapshots: {{dir: /tmp/etcd}}}}"), "14 etcd.snapshots.dir", "cannot be kept here"),
        (format!("{CLUSTER}etcd: {{snapshots: {{dir: /var/lib/etcd-data/old}}}}"), "14 etcd.snapshots.dir", "lost with it"),
        (format!("{CLUSTER}ssh: {{host: a}}"), "14 ssh.host=a", "a node's own"),
        (format!("{CLUSTER}ssh: {{jumpHost: 'a -oProxyCommand=b'}}"), "14 ssh.jumpHost", "[USER@]HOST"),
        (format!("{CLUSTER}proxy: proxy.example:3128"), "14 proxy=", "http://proxy.example:3128"),
        (format!("{CLUSTER}proxy: {{noProxy: a}}"), "14 proxy=", "no proxy is named"),
        (format!("{CLUSTER}registryMirrors: {{../a: 'https://b'}}"), "14 registryMirrors", "not a registry"),
        (format!("{CLUSTER}packages: {{containerd: latest}}"), "14 packages.containerd=latest", "1.7"),
        (format!("{CLUSTER}packages: {{repositories: {{deb: 'https://a', key: 'http://a/k'}}}}"), "14 packages.repositories", "proves nothing"),
        (format!("{CLUSTER}packages: {{repositories: {{rpm: 'https://a', suite: b}}}}"), "14 packages.repositories", "only apt"),
        (format!("{CLUSTER}agent: {{source: {{url: 'https://a/b', sha256: abc}}}}"), "14 agent.source", "not a SHA-256"),
        (format!("{CLUSTER}agent: {{source: {{url: 'https://a/b.deb', sha256: {}}}}}", "a".repeat(64)), "14 agent.source", "the program itself"),
        (format!("{CLUSTER}cloudInit: {{bundleUrl: 'https://a/w1.tar.gz'}}"), "14 cloudInit.bundleUrl", "Name the folder"),
        (format!("{CLUSTER}cloudInit: {{config: {{hostname: a}}}}"), "14 cloudInit.config.hostname", "pinned"),
    ];
    for (cluster_file, start, part) in cases {
        assert_one(&problems(&cluster_file, "errors", 2), start, part);
    }
}

#[test]
fn all_errors_come_at_once() {
    let file = edited("name: w1", "name: w_1")
        .replace("1.34.3", "new")
        .replace("100.12", "100.11")
        .replace("podSubnet", "pods");
    let lines: Vec<_> = problems(&file, "errors", 2)
        .iter()
        .map(|error| error.split(' ').next().unwrap().to_owned())
        .collect();
    assert_eq!(lines, ["4", "8", "11", "13"]);
}

#[test]
fn warnings_pass_unless_strict() {
    for (cluster_file, part) in [
        (edited("[worker]", "[worker, etcd]"), "an even number of etcd members"),
        (edited("api.demo.example", "198.51.100.11"), "cp1's own address"),
        (
            edited("api.demo.example", "198.51.100.21"),
            "no API server listens on port 6443 of w1",
        ),
        (
            edited("api.demo.example:6443", "'[2001:db8::1]:6443'"),
            "no node has an IPv6 address",
        ),
        (edited("1.34.3", "1.99.0"), "newer than"),
        (format!("{CLUSTER}cloudInit: {{bundleUrl: 'http://a'}}"), "in the clear"),
        (
            format!("{CLUSTER}packages: {{repositories: {{deb: 'https://a', key: none}}}}"),
            "run programs as root",
        ),
        (
            format!("{CLUSTER}kubeadm: {{kubeletConfiguration: {{maxpods: 9, podsPerCore: 1}}}}"),
            "mean `maxPods`?",
        ),
        (
            format!("{CLUSTER}kubeadm: {{kubeProxyConfiguration: {{masqueradeAll: true}}}}"),
            "its indentation",
        ),
        (
            edited("[worker]", "[worker], kubeletConfiguration: {failSwapOff: true}"),
            "mean `failSwapOn`?",
        ),
    ] {
        assert_one(&problems(&cluster_file, "warnings", 0), "", part);
        Project::new(cluster_file).run("validate cluster.yaml --strict", 1);
    }
    assert_eq!(problems(CLUSTER, "warnings", 0), [""; 0]);
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(","));
    let laughs = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    for (cluster_file, message) in [
        (with_workers(9997), "10001 nodes pass the limit of 10000"),
        (format!("{CLUSTER}#{}", "x".repeat(16 << 20)), "limit of 16 MiB"),
        (format!("{CLUSTER}kubeadm: {}", "[".repeat(100_000)), "limit"),
        (laughs, "limit"),
    ] {
        let (stdout, stderr) = Project::new(cluster_file).run("validate cluster.yaml", 2);
        assert!(stdout.contains(message) || stderr.contains(message), "{stdout}{stderr}");
    }
    Project::new(with_workers(9996)).run("validate cluster.yaml", 0);
}

#[test]
fn what_is_no_cluster_file_gets_a_clear_error() {
    for content in [
        &b""[..],
        b"\xff\xfe\x00",
        b"\x00\x01",
        b"- a",
        b"a: [",
        b"a: *nowhere",
        b"a: \xe9",
        b"---\na: 1\n---\nb: 2",
    ] {
        let (stdout, _) = Project::new(content).run("validate cluster.yaml", 2);
        assert!(
            stdout.starts_with("cluster.yaml:") && stdout.contains("error"),
            "{stdout}"
        );
    }
    assert!(
        Project::new("").json("validate missing.yaml", 2)["error"]
            .as_str()
            .unwrap()
            .contains("cannot read missing.yaml")
    );
}

#[test]
fn the_starter_file_is_valid_and_never_overwrites() {
    let project = Project::new(CLUSTER);
    project.refuses("init", 1, "exists already");
    project.run("init new.yaml", 0);
    project.run("validate new.yaml --strict", 0);
    assert!(project.read("new.yaml").contains("nodeSubnets"));
}

#[test]
fn every_key_of_the_schema_is_in_the_manual() {
    fn keys(schema: &serde_json::Value, found: &mut Vec<String>) {
        found.extend(
            schema["properties"]
                .as_object()
                .into_iter()
                .flat_map(|map| map.keys().cloned()),
        );
        let inner = schema
            .as_object()
            .into_iter()
            .flat_map(|map| map.values())
            .chain(schema.as_array().into_iter().flatten());
        inner.for_each(|value| keys(value, found));
    }
    let (mut found, manual) = (Vec::new(), include_str!("../../../docs/cluster-file.md"));
    keys(
        &serde_json::from_str(&Project::new("").run("schema", 0).0).unwrap(),
        &mut found,
    );
    assert!(found.contains(&"podSubnet".to_owned()));
    found.retain(|key| !manual.contains(&format!("{key}`")));
    assert_eq!(found, [""; 0]);
}
