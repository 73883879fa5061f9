//! Tests the errors and warnings of `joinwright validate`, and the commands `init` and `schema`.

use serde_json::Value as Json;

use crate::project::{BAD_INPUT, CLUSTER, FAILED, Project, SUCCESS, cluster_with_workers, edited_cluster};

/// Returns `CLUSTER` with `yaml` appended. `yaml` starts on line 14.
fn with_appended(yaml: &str) -> String {
    format!("{CLUSTER}{yaml}")
}

/// Returns `CLUSTER` with a `kubeadm` section that has `yaml` on line 15.
fn with_kubeadm(yaml: &str) -> String {
    format!("{CLUSTER}kubeadm:\n  {yaml}\n")
}

/// Returns `CLUSTER` with `kubernetes.virtualIP` on line 4.
fn with_virtual_ip(value: &str) -> String {
    edited_cluster("  version:", &format!("  virtualIP: {value}\n  version:"))
}

/// Asserts that `validate` refuses the file, and returns the errors.
#[track_caller]
fn errors(cluster_file: &str) -> Vec<String> {
    validate(cluster_file, "errors", BAD_INPUT)
}

/// Asserts that `validate` accepts the file, and returns the warnings.
#[track_caller]
fn warnings(cluster_file: &str) -> Vec<String> {
    validate(cluster_file, "warnings", SUCCESS)
}

/// Runs `validate`, and returns the problems in the field `json_field` of its output.
#[track_caller]
fn validate(cluster_file: &str, json_field: &str, exit_code: i32) -> Vec<String> {
    let project = Project::new(cluster_file);
    let output = project.run_json("validate cluster.yaml", exit_code);
    assert_eq!(project.read_all_files().len(), 1, "validate wrote a file");
    output[json_field]
        .as_array()
        .unwrap()
        .iter()
        .map(format_problem)
        .collect()
}

/// Formats a problem as `LINE KEY=VALUE: MESSAGE | ADVICE`, and asserts that it has advice.
fn format_problem(problem: &Json) -> String {
    let text = |field: &str| problem[field].as_str().unwrap_or_default();
    assert!(!text("advice").is_empty(), "{problem}");
    format!(
        "{} {}={}: {} | {}",
        problem["line"],
        text("key"),
        text("value"),
        text("message"),
        text("advice")
    )
}

/// Asserts that there is exactly one problem, which starts with `prefix` and contains `substring`.
#[track_caller]
fn assert_one_problem(problems: &[String], prefix: &str, substring: &str) {
    assert!(
        problems.len() == 1 && problems[0].starts_with(prefix) && problems[0].contains(substring),
        "expected {prefix} ... {substring}: {problems:#?}"
    );
}

/// Each case is a cluster file, the start of its only error, and a part of that error's message or advice. An error
/// starts with `LINE KEY=VALUE`.
#[track_caller]
fn assert_each_has_one_error(cases: &[(String, &str, &str)]) {
    for (cluster_file, prefix, substring) in cases {
        assert_one_problem(&errors(cluster_file), prefix, substring);
    }
}

#[test]
fn each_mistake_in_the_top_level_keys_or_kubernetes_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (edited_cluster("  endpoint: api.demo.example:6443\n", ""),
            "3 kubernetes.endpoint=", "3 control planes need one endpoint"),
        (edited_cluster("name: demo", "name: demo\nname: other"), "3 name=", "line 2"),
        (edited_cluster("1.34.3", "1.30"), "4 kubernetes.version=1.30", "1.30 does not say which patch release"),
        (edited_cluster("1.34.3", "1.29.9"), "4 kubernetes.version=1.29.9", "1.30"),
        (edited_cluster("joinwright/v1", "joinwright/v2"), "1 apiVersion=joinwright/v2", "joinwright/v1"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn each_mistake_in_nodes_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (edited_cluster("name: w1", "name: CP1"), "13 nodes[3].name=CP1", "the same name as nodes[0].name on line 10"),
        (edited_cluster("100.21", "100.11"), "13 nodes[3].address=198.51.100.11", "the same address"),
        (edited_cluster("name: w1", "name: w_1"), "13 nodes[3].name=w_1", "cannot contain '_'"),
        (edited_cluster("100.21", "100.021"), "13 nodes[3].address=198.51.100.021", "If you mean 198.51.100.21"),
        (edited_cluster("control-plane, ", ""), "9 nodes=", "there is no control plane"),
        (edited_cluster("[worker]", "[wroker]"), "13 nodes[3].roles[0]=wroker", "Did you mean `worker`?"),
        (edited_cluster("[worker]", "[worker], etcd: {name: x}"), "13 nodes[3].etcd=", "does not have the role etcd"),
        (edited_cluster("cp1, address", "cp1, etcd: {dataDir: /var/run/etcd}, address"),
            "10 nodes[0].etcd.dataDir", "cannot keep its data here"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn each_mistake_in_network_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (edited_cluster("10.244.0.0/16", "10.96.0.0/16"), "8 network.podSubnet=10.96.0.0/16", "overlaps network.serviceSubnet"),
        (edited_cluster("  nodeSubnets: [198.51.100.0/24]\n  podSubnet: 10.244", "  podSubnet: 198.51"),
            "7 network.podSubnet", "contains 4 nodes"),
        (edited_cluster("10.244.0.0/16", "10.244.0.0/23"), "8 network.podSubnet=10.244.0.0/23", "Use /22 or larger"),
        (edited_cluster("podSubnet", "podSubnets"), "8 network.podSubnets=", "Did you mean `podSubnet`?"),
        (edited_cluster("podSubnet: 10.244.0.0/16", "cni: calico-etcd"), "8 network.cni=calico-etcd", "allowWorkerAccess"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn each_mistake_in_etcd_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (with_appended("etcd: {settings: {log-level: }}"), "14 etcd.settings.log-level", "the value is missing"),
        (with_appended("etcd: {settings: {listen-peer-urls: x}}"),
            "14 etcd.settings.listen-peer-urls=x", "come from `nodes`"),
        (with_appended("etcd: {snapshots: {keep: 0}}"), "14 etcd.snapshots.keep=0", "from 1"),
        (with_appended("etcd: {snapshots: {interval: 5s}}"), "14 etcd.snapshots.interval=5s", "1m"),
        (with_appended("etcd: {snapshots: {dir: /tmp/etcd}}"), "14 etcd.snapshots.dir", "cannot be kept here"),
        (with_appended("etcd: {snapshots: {dir: /var/lib/etcd-data/old}}"), "14 etcd.snapshots.dir", "lost with it"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn each_mistake_in_kubeadm_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (with_kubeadm("clusterConfiguration: {controlPlaneEndpoint: other}"),
            "15 kubeadm.clusterConfiguration.controlPlaneEndpoint", "kubernetes.endpoint"),
        (with_kubeadm("clusterConfiguration: {apiServer: {extraArgs: {bind-address: 198.51.100.11}}}"),
            "15 kubeadm", "cp1"),
        (with_kubeadm("kubeletConfiguration: {evictionHard: 10%}"),
            "15 kubeadm.kubeletConfiguration.evictionHard=10%", "Write a map"),
        (with_kubeadm("clusterConfiguration: {networking: [{dnsDomain: x}]}"),
            "15 kubeadm.clusterConfiguration.networking=", "expected a map"),
        (with_kubeadm("clusterConfiguration: {apiServer: {extraArgs: {audit-log-path: }}}"),
            "15 kubeadm", "the value is missing"),
        (with_kubeadm("kubeletConfiguration: {maxPods: lots}"),
            "15 kubeadm.kubeletConfiguration.maxPods=lots", "whole number"),
        (with_kubeadm("kubeProxyConfiguration: {mode: IPVS}"),
            "15 kubeadm.kubeProxyConfiguration.mode=IPVS", "Did you mean `ipvs`?"),
        (with_kubeadm("skipPhases: etcd-join").replace("1.34.3", "1.30.3"),
            "15 kubeadm.skipPhases", "Kubernetes 1.31 or later"),
        (with_kubeadm("ignorePreflightErrors: [all, Mem]"),
            "15 kubeadm.ignorePreflightErrors", "refuses `all` together with other names"),
        (with_kubeadm("ignorePreflightErrors: host.cpus"),
            "15 kubeadm.ignorePreflightErrors", "`agent.waive`"),
        (with_kubeadm("ignorePreflightErrors: NumCPU Mem"),
            "15 kubeadm.ignorePreflightErrors", "not the name of a preflight check"),
        (with_kubeadm("ignorePreflightErrors: true"),
            "15 kubeadm.ignorePreflightErrors", "not the name of a preflight check"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn each_mistake_in_firewall_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (with_appended("firewall: {extraPorts: [80/sctp]}"), "14 firewall.extraPorts[0]=80/sctp", "53/udp"),
        (with_appended("firewall: {extraPorts: [2000-3000]}"), "14 firewall.extraPorts[0]", "single addresses only"),
        (with_appended("firewall: {mode: off}"), "14 firewall.mode=off", "open, check"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn each_mistake_in_agent_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (with_appended("agent: {port: 10291}"), "14 agent.port=10291", "agent.metrics use the same port"),
        (with_appended("agent: {metrics: '198.51.100.11:9000'}"),
            "14 agent.metrics=", "not every host has this address"),
        (with_appended("agent: {metrics: 2379}"), "14 agent.metrics=2379", "for the etcd clients"),
        (with_appended("agent: {interval: 1s}"), "14 agent.interval=1s", "from 5s to 1h"),
        (with_appended("agent: {waive: {kernel.swop: x}}"), "14 agent.waive", "Did you mean `kernel.swap`?"),
        (with_appended("agent: {waive: {kernel.swap: ' '}}"), "14 agent.waive", "needs a reason"),
        (with_appended("agent: {port: 10250}"), "14 agent.port=10250", "for the kubelet"),
        (with_appended("agent: {source: {url: 'https://a/b', sha256: abc}}"), "14 agent.source", "not a SHA-256"),
        (format!("{CLUSTER}agent: {{source: {{url: 'https://a/b.deb', sha256: {}}}}}", "a".repeat(64)),
            "14 agent.source", "the program itself"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn each_mistake_in_the_host_setup_sections_gives_one_error() {
    #[rustfmt::skip]
    let cases = [
        (with_appended("ssh: {host: a}"), "14 ssh.host=a", "a node's own"),
        (with_appended("ssh: {jumpHost: 'a -oProxyCommand=b'}"), "14 ssh.jumpHost", "[USER@]HOST"),
        (with_appended("proxy: proxy.example:3128"), "14 proxy=", "http://proxy.example:3128"),
        (with_appended("proxy: {noProxy: a}"), "14 proxy=", "no proxy URL is set"),
        (with_appended("registryMirrors: {../a: 'https://b'}"), "14 registryMirrors", "not a registry"),
        (with_appended("packages: {containerd: latest}"), "14 packages.containerd=latest", "1.7"),
        (with_appended("packages: {repositories: {deb: 'https://a', key: 'http://a/k'}}"),
            "14 packages.repositories", "cannot be trusted"),
        (with_appended("packages: {repositories: {rpm: 'https://a', suite: b}}"),
            "14 packages.repositories", "only apt"),
        (with_appended("cloudInit: {bundleUrl: 'https://a/w1.tar.gz'}"),
            "14 cloudInit.bundleUrl", "the folder out/publish"),
        (with_appended("cloudInit: {config: {hostname: a}}"),
            "14 cloudInit.config.hostname", "must stay the same as the node's name"),
    ];
    assert_each_has_one_error(&cases);
}

#[test]
fn all_errors_are_reported_in_one_run() {
    let cluster_file = edited_cluster("name: w1", "name: w_1")
        .replace("1.34.3", "new")
        .replace("100.12", "100.11")
        .replace("podSubnet", "pods");
    let errors = errors(&cluster_file);
    let line_numbers: Vec<_> = errors.iter().map(|error| error.split(' ').next().unwrap()).collect();
    assert_eq!(line_numbers, ["4", "8", "11", "13"]);
}

#[test]
fn a_virtual_address_must_be_unused_and_in_the_control_planes_subnet() {
    let without_subnets = |file: String| file.replace("  nodeSubnets: [198.51.100.0/24]\n", "");
    let key = "4 kubernetes.virtualIP";
    #[rustfmt::skip]
    assert_each_has_one_error(&[
        (with_virtual_ip("198.51.101.10"), key, "outside the control planes' subnet"),
        (with_virtual_ip("'2001:db8::1'"), key, "outside the control planes' subnet"),
        (without_subnets(with_virtual_ip("198.51.101.10")), key, "the control plane cp1 is not"),
        (with_virtual_ip("198.51.100.10").replace("100.13", "101.13").replace("0/24]", "0/24, 198.51.101.0/24]"), key,
         "the control plane cp3 is not"),
        (with_virtual_ip("198.51.100.21"), key, "w1's own address"),
        (with_virtual_ip("198.51.100.255"), key, "first or last address"),
        (with_virtual_ip("true"), key, "kubernetes.endpoint, which has none"),
    ]);

    let project = Project::rendered(&with_virtual_ip("198.51.100.10").replace("  endpoint:", "  # "));
    assert_eq!(project.read_plan("w1")["kubernetes"]["endpoint"], "198.51.100.10:6443");
}

#[test]
fn files_manifests_and_flags_that_cannot_work_are_errors() {
    let file = |fields: &str| with_appended(&format!("files: [{{{fields}}}]"));
    let api_server = |fields: &str| with_kubeadm(&format!("clusterConfiguration: {{apiServer: {{{fields}}}}}"));
    #[rustfmt::skip]
    assert_each_has_one_error(&[
        (file("path: /etc/a"), "14 files[0]", "either `source` or `content`"),
        (file("path: a, content: b"), "14 files[0].path", "absolute"),
        (file("path: /etc/../a, content: b"), "14 files[0].path", ""),
        (file("path: /etc/a, content: b, mode: 420"), "14 files[0].mode", "in octal"),
        (file("path: /etc/kubernetes/pki/ca.key, content: b"), "14 files[0].path", "kubeadm or the kubelet writes"),
        (file("path: /etc/joinwright/a, content: b"), "14 files[0].path", "joinwright writes"),
        (file("path: /etc/a, content: b}, {path: /etc/a/b, content: c"), "14 files[1].path", "an earlier item"),
        (file("path: /etc/a, source: missing, mode: 0644"), "14 files[0].source", "cannot read"),
        (with_appended("addons: [missing.yaml]"), "14 addons[0]", "cannot read"),
        (with_appended("addons: [oci://a.example/b]"), "14 addons[0]", "an https URL, or a path"),
        (with_appended("kubeletExtraArgs: {node_ip: 192.0.2.1}"), "14 kubeletExtraArgs.node_ip", "address"),
        (with_appended("kubeletExtraArgs: {a: b c}"), "14 kubeletExtraArgs.a", "a space"),
        (api_server("extraArgs: {audit-policy-file: /etc/ab/c, oidc-ca-file: /etc/kubernetes/pki/a, \
                                 authentication-config: /etc/a/b}, \
                     extraVolumes: [{name: a, hostPath: /etc/a, mountPath: /etc/a}]"), "15", "no volume brings"),
        (api_server("extraArgs: {audit-policy-file: /a}") + "files: [{path: /a, content: b, roles: worker}]", "15",
         "not give this file to the control planes"),
    ]);
}

#[test]
fn warnings_fail_validation_only_with_strict() {
    #[rustfmt::skip]
    let cases = [
        (edited_cluster("[worker]", "[worker, etcd]"), "an even number of etcd members"),
        (edited_cluster("api.demo.example", "198.51.100.11"), "cp1's own address"),
        (edited_cluster("api.demo.example", "198.51.100.21"), "no API server listens on port 6443 of w1"),
        (edited_cluster("api.demo.example:6443", "'[2001:db8::1]:6443'"), "no node has an IPv6 address"),
        (edited_cluster("1.34.3", "1.99.0"), "newer than"),
        (with_appended("cloudInit: {bundleUrl: 'http://a'}"), "cross the network unencrypted"),
        (with_appended("packages: {repositories: {deb: 'https://a', key: none}}"), "run programs as root"),
        (with_appended("kubeadm: {kubeletConfiguration: {maxpods: 9, podsPerCore: 1}}"), "mean `maxPods`?"),
        (with_appended("kubeadm: {kubeProxyConfiguration: {masqueradeAll: true}}"), "its indentation"),
        (with_appended("kubeadm: {ignorePreflightErrors: [NumCPUs, Port-6443]}"), "mean `NumCPU`?"),
        (with_appended("kubeadm: {ignorePreflightErrors: ALL}"), "go on whatever it finds"),
        (with_appended("kubeadm: {skipPhases: bootstrap-token}"), "RBAC rules"),
        (with_appended("addons: http://a.example/a.yaml"), "anyone on the network can change"),
        (edited_cluster("podSubnet:", "cni: {name: cilium, install: true}\n  podSubnet:"), "Cilium has no manifest"),
        (with_virtual_ip("198.51.100.10").replace("api.demo.example", "198.51.100.9"), "not the virtual address"),
        (with_appended("kubeadm: {skipPhases: control-plane-join/etcd}").replace("1.34.3", "1.35.0"), "`etcd-join`"),
        (with_appended("packages: {containerd: 1.7}").replace("1.34.3", "1.36.0"), "containerd 2.2 or later"),
        (edited_cluster("[worker]", "[worker], kubeletConfiguration: {failSwapOff: true}"), "mean `failSwapOn`?"),
    ];
    for (cluster_file, substring) in cases {
        assert_one_problem(&warnings(&cluster_file), "", substring);
        Project::new(cluster_file).run("validate cluster.yaml --strict", FAILED);
    }
    assert_eq!(warnings(CLUSTER), Vec::<String>::new());
}

/// Returns a short file whose aliases expand to 10^11 values.
fn file_with_exponential_aliases() -> String {
    let mut yaml = String::from("a0: &a0 [x]\n");
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 10].join(",");
        yaml += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    yaml
}

#[test]
fn a_file_that_exceeds_a_limit_is_rejected() {
    // `cluster_with_workers` adds its workers to four other nodes.
    for (cluster_file, message) in [
        (cluster_with_workers(9997), "10001 nodes exceed the limit of 10000"),
        (format!("{CLUSTER}#{}", "x".repeat(16 << 20)), "limit of 16 MiB"),
        (format!("{CLUSTER}kubeadm: {}", "[".repeat(100_000)), "limit"),
        (file_with_exponential_aliases(), "limit"),
    ] {
        let (stdout, stderr) = Project::new(cluster_file).run("validate cluster.yaml", BAD_INPUT);
        assert!(stdout.contains(message) || stderr.contains(message), "{stdout}{stderr}");
    }
    Project::new(cluster_with_workers(9996)).run("validate cluster.yaml", SUCCESS);
}

#[test]
fn a_file_that_is_not_a_cluster_file_gets_a_clear_error() {
    // Empty, truncated UTF-16, binary, a list, an unclosed list, an unknown alias, Latin-1, and two documents.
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
        let (stdout, _) = Project::new(content).run("validate cluster.yaml", BAD_INPUT);
        assert!(
            stdout.starts_with("cluster.yaml:") && stdout.contains("error"),
            "{stdout}"
        );
    }
}

#[test]
fn a_missing_file_gets_a_clear_error() {
    let output = Project::empty().run_json("validate missing.yaml", BAD_INPUT);
    assert!(output["error"].as_str().unwrap().contains("cannot read missing.yaml"));
}

#[test]
fn init_writes_a_valid_file_and_never_overwrites_one() {
    let project = Project::new(CLUSTER);
    project.assert_refused("init", FAILED, "exists already");
    project.run("init new.yaml", SUCCESS);
    project.run("validate new.yaml --strict", SUCCESS);
    assert!(project.read("new.yaml").contains("nodeSubnets"));
}

/// Returns the names of all properties in a JSON Schema, at any depth.
fn property_names(schema: &Json) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(properties) = schema["properties"].as_object() {
        names.extend(properties.keys().cloned());
    }
    match schema {
        Json::Object(map) => names.extend(map.values().flat_map(property_names)),
        Json::Array(items) => names.extend(items.iter().flat_map(property_names)),
        _ => {}
    }
    names
}

#[test]
fn every_key_in_the_schema_is_documented() {
    let manual = include_str!("../../../docs/cluster-file.md");
    let (schema, _) = Project::empty().run("schema", SUCCESS);
    let keys = property_names(&serde_json::from_str(&schema).unwrap());
    assert!(keys.contains(&"podSubnet".to_owned()));

    let undocumented: Vec<_> = keys.iter().filter(|key| !manual.contains(&format!("{key}`"))).collect();
    assert!(undocumented.is_empty(), "{undocumented:?}");
}
