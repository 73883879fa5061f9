//! Tests of `joinwright import`, and of rendering a cluster that was imported and adopted.

use serde_json::{Value, json};

use crate::project::{CLUSTER, Project, edited_cluster};

/// Lines for etcd's YAML file, with the URLs that joinwright would render for a member.
const RENDERED_URLS: &str =
    "initial-advertise-peer-urls: https://198.51.100.5:2380\nadvertise-client-urls: https://198.51.100.5:2379\n";

/// What one run of `import` printed.
#[derive(Debug, PartialEq)]
struct ImportOutput {
    /// The cluster file, parsed.
    file: Value,
    /// A map from each finding's id to a string with its status and evidence.
    findings: Value,
}

impl ImportOutput {
    /// Returns a finding's status and evidence, or an empty string if there is no such finding.
    fn finding(&self, id: &str) -> &str {
        self.findings[id].as_str().unwrap_or_default()
    }

    /// Asserts that a finding's status and evidence contain all of `texts`.
    #[track_caller]
    fn assert_finding(&self, id: &str, texts: &[&str]) {
        for text in texts {
            assert!(
                self.finding(id).contains(text),
                "{id} lacks {text:?}: {:#}",
                self.findings
            );
        }
    }

    #[track_caller]
    fn assert_no_finding(&self, id: &str) {
        assert!(self.findings[id].is_null(), "{:#}", self.findings);
    }

    fn nodes(&self) -> &[Value] {
        self.file["nodes"].as_array().unwrap()
    }

    /// Returns each node's `etcd.dataDir`.
    fn data_dirs(&self) -> Vec<&str> {
        let nodes = self.nodes().iter();
        nodes.map(|node| node["etcd"]["dataDir"].as_str().unwrap()).collect()
    }
}

/// Returns a project with a copy of the samples in `tests/imports`.
fn project_with_samples() -> Project {
    let project = Project::new("");
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/imports/.");
    assert_cmd::Command::new("cp")
        .args(["-r", samples])
        .arg(project.path(""))
        .assert()
        .success();
    project
}

/// Runs `import` on `paths`, and asserts its exit code.
///
/// It also asserts that the samples' secrets are not printed, and that `validate` accepts the cluster file after a
/// successful import and refuses one with `<missing>`.
#[track_caller]
fn import(project: &Project, paths: &str, exit_code: i32) -> ImportOutput {
    let result = project.run_json(&format!("import {paths}"), exit_code);
    for secret in ["hunter2", "0123456789abcdef"] {
        assert!(!result.to_string().contains(secret), "{result}");
    }

    let cluster_file = result["clusterFile"].as_str().unwrap();
    project.write("cluster.yaml", cluster_file);
    if exit_code == 0 {
        project.run("validate cluster.yaml", 0);
    } else if cluster_file.contains("<missing>") {
        project.run("validate cluster.yaml", 2);
    }

    let mut findings = json!({});
    for finding in result["report"]["findings"].as_array().unwrap() {
        let id = finding["id"].as_str().unwrap();
        findings[id] = json!(format!("{} {}", finding["status"], finding["evidence"]));
    }
    ImportOutput {
        file: serde_yaml::from_str(cluster_file).unwrap(),
        findings,
    }
}

/// Imports an etcd member's YAML file that has a name, a data directory and `extra_lines`.
fn import_etcd_yaml(extra_lines: &str) -> ImportOutput {
    let project = Project::new("");
    project.write("etcd.yml", format!("name: a\ndata-dir: /srv/a\n{extra_lines}"));
    import(&project, "etcd.yml", 1)
}

/// Writes an etcd unit, and in another folder its environment file, which sets the data directory.
fn write_unit_and_environment(project: &Project, unit_folder: &str, environment_folder: &str, data_dir: &str) {
    let unit = "[Service]\nEnvironmentFile=-/etc/etcd/etcd.conf\nExecStart=etcd --name b";
    project.write(&format!("{unit_folder}/etcd.service"), unit);
    let environment = format!("ETCD_NAME=a\nETCD_DATA_DIR={data_dir}");
    project.write(&format!("{environment_folder}/etcd.conf"), environment);
}

#[test]
fn an_external_etcd_that_runs_on_the_nodes_gives_a_warning() {
    let project = project_with_samples();
    for (address, is_node) in [("198.51.100.11", true), ("203.0.113.9", false)] {
        let etcd = format!("etcd: {{external: {{endpoints: ['https://{address}:2379']}}}}");
        project.write(
            "settings.yaml",
            format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n{etcd}"),
        );

        let output = import(&project, "settings.yaml kubeadm/nodes.yaml", 1);
        let has_warning = output.finding("import.assumed").contains("runs on the nodes");
        assert_eq!(has_warning, is_node, "{:#}", output.findings);
    }
}

#[test]
fn a_hand_written_etcd_gives_its_members_and_seven_findings() {
    let output = import(&project_with_samples(), "hand-written-etcd", 1);

    let members: Vec<_> = output
        .nodes()
        .iter()
        .map(|node| json!([node["name"], node["address"], node["etcd"]]))
        .collect();
    let expected_members = [
        json!(["alpha", "198.51.100.50", {"name": "m0", "dataDir": "/var/lib/etcd/m0.etcd"}]),
        json!(["bravo", "198.51.100.51", {"name": "m1", "dataDir": "/var/lib/etcd/m1.etcd"}]),
        json!(["carol", "198.51.100.52", {"name": "m2", "dataDir": "/var/lib/etcd/m2.etcd"}]),
    ];
    assert_eq!(members, expected_members);
    assert_eq!(output.file["etcd"]["token"], "office");
    assert_eq!(output.file["kubernetes"]["version"], "<missing>");

    output.assert_finding(
        "etcd.initial-cluster",
        &[
            "fail",
            "alpha/etc/etcd/etcd.conf:9",
            "has no closing quote",
            "differs from",
        ],
    );
    output.assert_finding(
        "etcd.urls",
        &[
            "fail",
            "alpha/etc/etcd/etcd.conf:5",
            "bravo/etc/etcd/etcd.conf:5",
            "carol/etc/etcd/etcd.conf:5",
        ],
    );
    output.assert_finding(
        "etcd.repeats",
        &[
            "fail",
            "etcd.service:10",
            "ETCD_NAME is also given",
            "--listen-client-urls is given twice",
        ],
    );
    output.assert_finding(
        "etcd.clients",
        &["fail", "calico.env:1: Calico lists 2 of the 3 members, and lacks carol"],
    );
    output.assert_finding(
        "import.syntax",
        &["fail", "10-calico.conf:6: the file ends before its closing brace"],
    );
    output.assert_finding("etcd.coupling", &["fail", "kube-apiserver.service:2"]);
    output.assert_finding(
        "etcd.tls",
        &[
            "warn",
            "bravo/etc/etcd/etcd.conf:4: etcd listens on http://0.0.0.0:2379",
        ],
    );
    output.assert_no_finding("import.disagreement");
    output.assert_no_finding("etcd.config");
}

#[test]
fn each_sample_matches_its_snapshot() {
    for (snapshot, path, exit_code) in [
        ("import-kubeadm", "kubeadm", 0),
        ("import-kubespray", "kubespray/inventory.ini", 0),
        ("import-hosts", "hosts.yaml", 1),
        ("import-stacked", "stacked", 1),
    ] {
        let project = project_with_samples();
        import(&project, path, exit_code);
        let (file, report) = project.run(&format!("import {path} -v"), exit_code);
        insta::assert_snapshot!(snapshot, format!("{file}---\n{report}"));
    }
}

#[test]
fn file_names_order_line_endings_and_json_do_not_change_the_result() {
    let project = project_with_samples();
    let expected = import(&project, "kubeadm", 0).file;

    project.write("a", project.read("kubeadm/kubeadm.yaml").replace('\n', "\r\n"));
    let nodes: Value = serde_yaml::from_str(&project.read("kubeadm/nodes.yaml")).unwrap();
    project.write("b.ini", nodes.to_string());
    assert_eq!(import(&project, "b.ini a", 0).file, expected);
}

#[test]
fn a_different_kubelet_patch_release_and_a_repeated_flag_do_not_fail() {
    let project = project_with_samples();
    let config = project
        .read("kubeadm/kubeadm.yaml")
        .replace("1.34.3", "1.34.9")
        .replace("secure-port", "audit-log-maxage");
    project.write("kubeadm/kubeadm.yaml", config);

    let output = import(&project, "kubeadm", 0);
    assert_eq!(output.file["kubernetes"]["version"], "1.34.9");
    output.assert_finding("import.left-out", &["apiServer.extraArgs, which may be secret"]);
}

#[test]
fn each_inventory_uses_only_the_variables_beside_it() {
    let project = Project::new("");
    for (folder, number) in [("prod", 1), ("staging", 2)] {
        project.write(
            &format!("{folder}/hosts"),
            format!("[kube_control_plane]\nnode1 ip=192.0.2.{number}"),
        );
        project.write(
            &format!("{folder}/group_vars/k8s_cluster/a.yml"),
            format!("kube_version: 1.34.{number}"),
        );
    }
    project.write("prod/group_vars/other.yml", "a: b");

    let prod = import(&project, "prod", 1);
    assert_eq!(prod.file["kubernetes"]["version"], "1.34.1");
    prod.assert_finding("import.left-out", &["other.yml: the whole file"]);

    let both = import(&project, "prod staging", 1);
    both.assert_finding("import.disagreement", &["node1's address is", "kubernetes.version is"]);
}

#[test]
fn importing_rendered_files_gives_back_the_cluster_files_settings() {
    let cluster_file = edited_cluster("[worker]", "[worker], labels: {a: b}") + "etcd: {settings: {max-wals: 9}}";
    let project = Project::rendered(&cluster_file);
    std::fs::remove_file(project.path("cluster.lock")).unwrap();

    let output = import(&project, "out/nodes", 0);
    let original: Value = serde_yaml::from_str(CLUSTER).unwrap();
    for (node, original_node) in output.nodes().iter().zip(original["nodes"].as_array().unwrap()) {
        for key in ["name", "address", "roles"] {
            assert_eq!(node[key], original_node[key], "{node} {:#}", output.findings);
        }
    }
    let expected_etcd = json!({"mode": "systemd", "token": "demo", "settings": {"max-wals": "9"}});
    assert_eq!(output.file["etcd"], expected_etcd, "{:#}", output.findings);
    assert_eq!(output.nodes()[3]["labels"], json!({"a": "b"}));
}

#[test]
fn each_error_is_reported_with_its_file_and_line() {
    // Each case has a sample file, a text in it, its replacement, the finding's id and part of its evidence.
    #[rustfmt::skip]
    let cases = [
        ("kubeadm/kubeadm.yaml", "v1.34.3", "v1.33.1", "import.disagreement", "kubeadm.yaml:12"),
        ("kubeadm/kubeadm.yaml", "Address: 198.51.100.11}", "Address: 198.51.100.21}", "import.disagreement", "control-plane is true"),
        ("kubeadm/kubeadm.yaml", "point: api.example", "point: <LOAD_BALANCER>:6443", "import.placeholder", "kubeadm.yaml:13"),
        ("kubeadm/kubeadm.yaml", "10.244.0.0/16", "\"${POD_CIDR}\"", "import.placeholder", "kubeadm.yaml:14"),
        ("kubeadm/kubeadm.yaml", "office", "{{ name }}", "import.syntax", "kubeadm.yaml:11: this line has a template"),
        ("kubeadm/kubeadm.yaml", "maxPods: 200", "maxPods: 'hunter2\n\t", "import.syntax", "kubeadm.yaml:2"),
        ("kubeadm/kubeadm.yaml", "v1beta4", "v1beta2", "kubeadm.config", "kubeadm.yaml:9: v1beta2 is refused"),
        ("kubeadm/kubeadm.yaml", "v1beta4", "v1beta3", "kubeadm.config", "apiServer.extraArgs must be a map"),
        ("kubeadm/kubeadm.yaml", "10.244.0.0/16", "198.51.0.0/16", "import.invalid", "198.51"),
        ("kubeadm/kubeadm.yaml", "100.11}", "100.11, bindPort: 8443}", "import.unsupported", "kubeadm.yaml:5"),
        ("kubespray/inventory.ini", "node[1:2]:2222", "ansible_ssh_pass=hunter2", "import.syntax", "inventory.ini:13"),
        ("kubespray/inventory.ini", "ansible_user=", "pw: hunter2=", "import.syntax", "inventory.ini:20"),
        ("kubespray/inventory.ini", "node[1:2]", "node[01:2]", "import.syntax", "inventory.ini:13"),
        ("kubespray/inventory.ini", "=hunter2", "='hunter2", "import.syntax", "inventory.ini:3: a quote"),
        ("kubespray/inventory.ini", "ip=198.51.100.11", "ip='{{ a }}'", "import.placeholder", "inventory.ini:2"),
        ("kubespray/inventory.ini", "[all:vars]", "[kube-node:children]\nk8s-cluster\n[all:vars]", "import.syntax", "would contain itself"),
        ("stacked/etc/kubernetes/manifests/etcd.yaml", "--name=cp1", "--enable-v2=true", "etcd.config", "etcd.yaml:9"),
        ("hand-written-etcd/bravo/etc/hosts", "100.52", "100.59", "import.disagreement", "carol is 198.51.100.59"),
        ("hand-written-etcd/bravo/etc/etcd/etcd.conf", "office", "home", "import.disagreement", "etcd.token is home"),
        ("hand-written-etcd/bravo/etc/etcd/etcd.conf", "http://bravo:2379", "http://me:hunter2@${HOST}:2379", "import.placeholder", "etcd.conf:7"),
    ];
    for (path, old, new, id, evidence) in cases {
        let project = project_with_samples();
        assert!(project.read(path).contains(old), "{old}");
        project.write(path, project.read(path).replace(old, new));

        let sample = path.split('/').next().unwrap();
        import(&project, sample, 1).assert_finding(id, &["fail", evidence]);
    }
}

#[test]
fn etcd_settings_follow_the_precedence_of_drop_ins_environment_files_and_the_yaml_file() {
    let project = Project::new("");
    project.write(
        "e1/usr/lib/systemd/system/etcd.service",
        "[Service]\nEnvironment=ETCD_NAME=unit ETCD_DATA_DIR=/srv/a\nExecStart=etcd",
    );
    project.write(
        "e1/etc/systemd/system/etcd.service.d/a.conf",
        "[Service]\nEnvironmentFile=/etc/etcd.env\nEnvironment=ETCD_NAME=late",
    );
    project.write(
        "e1/etc/etcd.env",
        "ETCD_NAME=%H\nETCD_NAME=file\nETCD_INITIAL_ADVERTISE_PEER_URLS=https://198.51.100.5:2380",
    );
    project.write("e1/etc/etcd.env.bak", "ETCD_NAME=old");
    let expected_nodes = |member_name, data_dir| {
        let etcd = json!({"name": member_name, "dataDir": data_dir});
        [json!({"name": "e1", "address": "198.51.100.5", "roles": ["etcd"], "etcd": etcd})]
    };
    assert_eq!(import(&project, "e1", 1).nodes(), expected_nodes("file", "/srv/a"));

    project.write(
        "e1/etc/etcd.env",
        project.read("e1/etc/etcd.env") + "\nETCD_CONFIG_FILE=/etc/e.yml",
    );
    import(&project, "e1", 1).assert_finding("import.unread", &["/etc/e.yml is not among the imported files"]);

    project.write(
        "e1/etc/e.yml",
        "name: yaml\ndata-dir: /srv/b\ninitial-advertise-peer-urls: https://198.51.100.5:2380",
    );
    let output = import(&project, "e1", 1);
    assert_eq!(output.nodes(), expected_nodes("yaml", "/srv/b"));
    output.assert_finding("etcd.config", &["ignores its flags and variables"]);
}

#[test]
fn unusable_input_is_refused_without_running_scripts_or_following_links() {
    let project = Project::new("just text");
    project.write("dynamic/inventory", "#!/bin/sh\ntouch ran\n[kube_node]\nw1");
    std::os::unix::fs::symlink(".", project.path("dynamic/loop")).unwrap();
    std::os::unix::fs::symlink("/etc/hosts", project.path("dynamic/hosts")).unwrap();

    for (path, message) in [
        ("cluster.yaml", "no file is of a kind"),
        ("dynamic", "no file is of a kind"),
        ("none", "cannot read none"),
        ("/dev/zero", "limit"),
    ] {
        let (_, stderr) = project.run(&format!("import {path}"), 2);
        assert!(stderr.contains(message), "{path}");
    }
    assert!(!project.path("ran").exists());
}

#[test]
fn an_adopted_cluster_needs_its_existing_cas_and_no_node_runs_kubeadm_init() {
    let existing_cluster = Project::rendered(CLUSTER);
    let project = Project::new(edited_cluster("version: 1.34.3", "version: 1.34.3\n  adopted: true"));
    for name in ["ca.crt", "front-proxy-ca.crt", "etcd/ca.crt", "sa.key"] {
        project.assert_refused(
            "render cluster.yaml",
            1,
            &format!("{name} is missing, and an adopted cluster has its own"),
        );
        for file in [name, &name.replace(".crt", ".key")] {
            let path = format!("secrets/demo/{file}");
            project.write(&path, existing_cluster.read(&path));
        }
    }

    let notes = project.render("")["notes"].to_string();
    assert!(!notes.contains("joins an existing etcd"));
    assert!(
        project
            .read_bundle_file("cp1", "/etc/etcd/etcd.conf")
            .contains("STATE=existing")
    );
    let kubeadm_config = project.read_bundle_file("cp1", "/etc/kubernetes/kubeadm.yaml");
    assert!(kubeadm_config.contains("kind: JoinConfiguration"));

    project.write("cluster.yaml", CLUSTER);
    project.assert_refused("render cluster.yaml", 1, "kubernetes.adopted is locked to true");
}

#[test]
fn an_unclosed_quote_is_reported() {
    let project = Project::new("");
    project.write("a/etcd.conf", "ETCD_NAME=\"a\nETCD_ENABLE_V2=\"true\"\n");
    import(&project, "a", 1).assert_finding("import.syntax", &["etcd.conf:1", "has no closing quote"]);
}

#[test]
fn a_second_pod_in_one_manifest_is_left_out() {
    let project = Project::new("");
    let pod =
        |name| format!("apiVersion: v1\nkind: Pod\nspec: {{containers: [{{name: {name}, command: [{name}]}}]}}\n");
    project.write("b/pods.yaml", [pod("etcd"), pod("kube-apiserver")].join("---\n"));
    import(&project, "b", 1).assert_finding("import.left-out", &["pods.yaml:5", "first document"]);
}

#[test]
fn render_gives_one_error_for_the_missing_marker_in_any_key() {
    for (lines, key) in [
        ("etcd: {token: <missing>}", "etcd.token"),
        ("etcd: {settings: {log-level: '<missing>'}}", "etcd.settings.log-level"),
        ("etcd: <missing>", "etcd"),
        ("ssh: {keyFile: <missing>}", "ssh.keyFile"),
        (
            "kubeadm: {clusterConfiguration: {apiServer: {extraArgs: {a: <missing>}}}}",
            "apiServer.extraArgs.a",
        ),
        (
            "kubeadm: {kubeletConfiguration: {tlsCipherSuites: [<missing>]}}",
            "tlsCipherSuites[0]",
        ),
    ] {
        let project = Project::new(format!("{CLUSTER}{lines}"));
        let (_, errors) = project.run("render cluster.yaml", 2);
        for text in ["has 1 error:", key, "`import` found no value"] {
            assert!(errors.contains(text), "{errors}");
        }
    }
}

#[test]
fn values_in_etcds_yaml_file_are_converted_to_the_form_of_its_environment_variables() {
    let output = import_etcd_yaml(&format!(
        "{RENDERED_URLS}cipher-suites: [A, B]\nlog-outputs:\n- stdout\npre-vote: no\n\
         grpc-keepalive-min-time: 5000000000\npeer-transport-security: {{allowed-cn: [x, y]}}"
    ));
    let expected = json!({
        "cipher-suites": "A,B",
        "log-outputs": "stdout",
        "pre-vote": "false",
        "grpc-keepalive-min-time": "5000000000ns",
        "peer-cert-allowed-cn": "x,y",
    });
    assert_eq!(output.file["etcd"]["settings"], expected, "{:#}", output.findings);

    let output = import_etcd_yaml("listen-peer-urls: ['https://198.51.100.5:2380']");
    output.assert_finding(
        "etcd.config",
        &["fail", "etcd.yml:3: etcd refuses a YAML list for listen-peer-urls"],
    );
}

#[test]
fn values_that_a_missing_environment_file_may_set_are_marked_missing() {
    for command in [
        "etcd --name=${NAME} --data-dir=${DIR}",
        "etcd --name m${N} --data-dir /srv/${N} --listen-client-urls https://${IP}:2379 ${MORE}",
        "sh -c 'exec etcd --name=${NAME} --initial-cluster a=https://198.51.100.5:2380'",
    ] {
        let project = Project::new("");
        project.write(
            "etcd.service",
            format!("[Service]\nUser=etcd\nEnvironmentFile=-/etc/member.env\nExecStart={command}"),
        );
        let output = import(&project, "etcd.service", 1);

        let unknown_member = json!({"name": "<missing>", "dataDir": "<missing>"});
        let has_unknown_member = output.nodes().iter().any(|node| node["etcd"] == unknown_member);
        assert!(has_unknown_member, "{:#}", output.file);
        assert_eq!(output.file["etcd"]["token"], "<missing>");

        output.assert_finding(
            "import.missing",
            &[
                "ETCD_NAME; look in /etc/member.env",
                "ETCD_DATA_DIR; look in /etc/member.env",
            ],
        );
        output.assert_finding(
            "import.unread",
            &["etcd.service:3: /etc/member.env is not among the imported files"],
        );
        // Values that are not known must not cause findings about etcd.
        for id in output.findings.as_object().unwrap().keys() {
            assert!(id.starts_with("import."), "{:#}", output.findings);
        }
    }
}

#[test]
fn api_server_flags_from_a_missing_environment_file_are_not_treated_as_empty() {
    let project = Project::new("");
    let command = "kube-apiserver --secure-port=${PORT} --service-cluster-ip-range ${RANGE}";
    project.write(
        "api.service",
        format!("[Service]\nEnvironmentFile=-/etc/api.env\nExecStart={command}"),
    );

    let output = import(&project, "api.service", 1);
    assert_eq!(output.file["network"]["serviceSubnet"], "<missing>");
    output.assert_no_finding("import.unsupported");
}

#[test]
fn a_unit_is_paired_with_its_environment_file_in_another_folder() {
    let project = Project::new("");
    write_unit_and_environment(&project, "units", "conf", "/srv/a");
    for paths in ["conf/etcd.conf units/etcd.service", "units conf"] {
        let output = import(&project, paths, 1);
        assert_eq!(output.data_dirs(), ["/srv/a"]);
        output.assert_finding("etcd.repeats", &["conf/etcd.conf:1, units/etcd.service:3"]);
    }
}

#[test]
fn a_unit_is_never_paired_with_another_hosts_file() {
    let project = Project::new("");
    write_unit_and_environment(&project, "h1/units", "h1/conf", "/srv/1");
    write_unit_and_environment(&project, "h2/units", "h2/conf", "/srv/2");
    assert_eq!(import(&project, "h1 h2", 1).data_dirs(), ["/srv/1", "/srv/2"]);
    assert_eq!(import(&project, "h1 h2/units", 1).data_dirs(), ["/srv/1", "<missing>"]);

    // This unit is equally near to both hosts' files, and its environment file is not optional.
    let unit = project.read("h1/units/etcd.service").replace("=-", "=");
    project.write("units/etcd.service", unit);
    import(&project, "units h1/conf h2/conf", 1).assert_finding("import.unread", &["may be another host's"]);
}

#[test]
fn a_relative_directory_needs_the_units_working_directory() {
    let project = Project::new("");
    project.write("etcd.yml", "name: a\ndata-dir: state/db\nwal-dir: ./wal");
    let output = import(&project, "etcd.yml", 1);
    assert_eq!(output.data_dirs(), ["<missing>"]);
    output.assert_finding("import.missing", &["state/db is relative"]);
    output.assert_finding("import.left-out", &["wal-dir, because ./wal is relative"]);

    project.write("etcd.conf", "ETCD_NAME=a");
    assert_eq!(import(&project, "etcd.conf", 1).data_dirs(), ["<missing>"]);

    for (working_directory, data_dir, wal_dir) in [
        ("", "/state/db", json!("/wal")),
        ("/srv", "/srv/state/db", json!("/srv/wal")),
        ("~", "<missing>", Value::Null),
    ] {
        project.write(
            "etcd.service",
            format!("[Service]\nWorkingDirectory={working_directory}\nExecStart=etcd --config-file /etcd.yml"),
        );
        let output = import(&project, "etcd.yml etcd.service", 1);
        assert_eq!(output.data_dirs(), [data_dir]);
        assert_eq!(output.file["etcd"]["settings"]["wal-dir"], wal_dir);
    }
}

#[test]
fn only_the_url_that_differs_from_the_rendered_one_gives_a_warning() {
    let client = "advertise-client-urls: https://198.51.100.5:2379";
    let peer = "initial-advertise-peer-urls: https://198.51.100.5:2380";
    for (lines, wrong_flag, correct_flag) in [
        (client.to_owned(), "peer-urls", "client-urls"),
        (
            format!("{client}\ninitial-advertise-peer-urls: https://alpha:2380"),
            "peer-urls",
            "client-urls",
        ),
        (
            format!("{client}\ninitial-advertise-peer-urls: https://127.0.0.1:2380"),
            "peer-urls",
            "client-urls",
        ),
        (
            format!("{peer}\nadvertise-client-urls: https://198.51.100.6:2379"),
            "client-urls",
            "peer-urls",
        ),
    ] {
        let output = import_etcd_yaml(&lines);
        let warning = output.finding("etcd.adoption");
        assert!(warning.contains(wrong_flag), "{lines}: {warning}");
        assert!(!warning.contains(correct_flag), "{lines}: {warning}");
    }

    let ipv6_urls = RENDERED_URLS.replace("198.51.100.5", "[2001:db8::5]");
    import_etcd_yaml(&ipv6_urls).assert_no_finding("etcd.adoption");
}

#[test]
fn a_boolean_flag_with_its_rendered_value_changes_nothing() {
    let flags = "force-new-cluster: false\nproxy: 'off'\nenable-grpc-gateway: true\n\
                 peer-transport-security: {auto-tls: false, client-cert-auth: true}";
    let with_flags = import_etcd_yaml(&format!("{RENDERED_URLS}{flags}"));
    assert_eq!(with_flags, import_etcd_yaml(RENDERED_URLS));

    let with_other_value = import_etcd_yaml("force-new-cluster: yes");
    with_other_value.assert_finding("etcd.config", &["fail", "removes all other members"]);
}

#[test]
fn a_groups_spelling_does_not_change_its_role() {
    let project = Project::new("");
    for (group, roles) in [
        ("kube-controlplane", json!(["control-plane"])),
        ("k8s_control_plane_nodes", json!(["control-plane"])),
        ("Kubernetes-Masters", json!(["control-plane"])),
        ("worker_nodes", json!(["worker"])),
        ("etcd-servers", json!(["etcd"])),
        ("db_nodes", Value::Null),
        ("servers", Value::Null),
    ] {
        project.write("hosts.ini", format!("[masters]\na\n[{group}]\nb"));
        let output = import(&project, "hosts.ini", 1);
        assert_eq!(output.file["nodes"][1]["roles"], roles, "{group}");
    }
}

#[test]
fn default_values_give_no_finding_but_other_values_do() {
    let project = Project::new("");
    let config = "apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
nodeRegistration: {name: cp1, criSocket: 'unix:///var/run/containerd/containerd.sock'}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: 1.34.3
networking: {podSubnet: 10.244.0.0/16}
apiServer: {extraArgs: {secure-port: '6443'}}
";
    let inventory = "[masters]\ncp1 ip=198.51.100.11 access_ip=198.51.100.11 kube_network_plugin=flannel";
    project.write("hosts.ini", inventory);
    for socket_prefix in ["unix:///var/run/", "unix:///run/", "/run/"] {
        project.write("kubeadm.yaml", config.replace("unix:///var/run/", socket_prefix));
        assert_eq!(import(&project, "kubeadm.yaml hosts.ini", 0).findings, json!({}));
    }

    let changed_inventory = inventory.replace("access_ip=198.51.100", "access_ip=203.0.113");
    let changed_config = config
        .replace("1.34.3", "1.37.0")
        .replace("/var/run", "/opt")
        .replace("6443", "443");
    project.write("hosts.ini", changed_inventory);
    project.write("kubeadm.yaml", changed_config);

    let output = import(&project, "kubeadm.yaml hosts.ini", 1);
    output.assert_finding("kubeadm.config", &["fail", "v1beta3 is refused since kubeadm 1.37"]);
    output.assert_finding("import.left-out", &["access_ip", "criSocket", "secure-port, because"]);
}

#[test]
fn typical_mistakes_in_a_pasted_file_are_explained() {
    let project = project_with_samples();
    let config = project.read("kubeadm/kubeadm.yaml");
    for (text, message) in [
        (format!("```yaml\n{config}```"), "Markdown"),
        (config.replace("clusterName: ", "clusterName:\u{a0}"), "no-break space"),
        (config.replace("  certSANs", "\tcertSANs"), "spaces in place of tabs"),
        (
            "name: a\ndata-dir: /a\nb:\n\tc: d".to_owned(),
            "spaces in place of tabs",
        ),
        ("[masters]\ncp1\u{a0}ip=198.51.100.11".to_owned(), "no-break space"),
        ("// comment\n{\"cniVersion\": \"1.0.0\"}".to_owned(), "not valid JSON"),
        (
            "{\"cniVersion\": \"1.0.0\", \"plugins\": [1,]}".to_owned(),
            "not valid JSON: ",
        ),
    ] {
        project.write("pasted", text);
        import(&project, "pasted", 1).assert_finding("import.syntax", &["pasted:", message]);
    }
}

#[test]
fn an_empty_or_binary_file_is_refused_alone_and_skipped_among_others() {
    let project = project_with_samples();
    for (bytes, message) in [
        (&b""[..], "saved: it is empty"),
        (b"\x1f\x8b\x08\0", "saved: it is not text"),
    ] {
        project.write("saved", bytes);
        project.assert_refused("import saved", 2, message);
        import(&project, "saved kubeadm", 0).assert_finding("import.passed-over", &["warn", message]);
    }
}

#[test]
fn a_list_of_nodes_may_be_larger_than_other_files() {
    let project = project_with_samples();
    let expected = import(&project, "kubeadm", 0).file;

    // This is 17 MiB of comments. The limit for other files is 16 MiB.
    let padding = vec!["x".repeat(17 << 10); 1 << 10].join("\n# ");
    let nodes = project.read("kubeadm/nodes.yaml");
    project.write("kubeadm/nodes.yaml", format!("# {padding}\n{nodes}"));
    assert_eq!(import(&project, "kubeadm", 0).file, expected);
}
