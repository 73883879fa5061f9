//! `import`, and rendering a cluster that it has adopted.

use serde_json::{Value, json};

use crate::project::{CLUSTER, Project, edited};

/// The samples, in a folder of their own.
fn samples() -> Project {
    let project = Project::new("");
    let from = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/imports/.");
    assert_cmd::Command::new("cp")
        .args(["-r", from])
        .arg(project.path(""))
        .assert()
        .success();
    project
}

/// The cluster file, and each finding's status and evidence by its id.
#[track_caller]
fn import(project: &Project, paths: &str, code: i32) -> (Value, Value) {
    let result = project.json(&format!("import {paths}"), code);
    assert!(
        !result.to_string().contains("hunter2") && !result.to_string().contains("0123456789abcdef"),
        "{result}"
    );
    let text = result["clusterFile"].as_str().unwrap();
    project.write("cluster.yaml", text);
    if code == 0 || text.contains("<missing>") {
        project.run("validate cluster.yaml", code * 2);
    }
    let shown = |it: &Value| {
        (
            it["id"].as_str().unwrap().to_owned(),
            json!(format!("{} {}", it["status"], it["evidence"])),
        )
    };
    (
        serde_yaml::from_str(text).unwrap(),
        result["report"]["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(shown)
            .collect(),
    )
}

#[track_caller]
fn finds(findings: &Value, id: &str, texts: &[&str]) {
    let found = findings[id].as_str().unwrap_or_default();
    assert!(texts.iter().all(|text| found.contains(text)), "{id}: {findings:#}");
}

#[test]
fn an_external_etcd_on_the_nodes_is_pointed_out() {
    let project = samples();
    for (address, is_ours) in [("198.51.100.11", true), ("203.0.113.9", false)] {
        let etcd = format!("etcd: {{external: {{endpoints: ['https://{address}:2379']}}}}");
        project.write(
            "settings.yaml",
            format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n{etcd}"),
        );
        let (_, found) = import(&project, "settings.yaml kubeadm/nodes.yaml", 1);
        assert_eq!(
            found["import.assumed"].to_string().contains("runs on the nodes"),
            is_ours,
            "{found:#}"
        );
    }
}

#[test]
fn a_hand_written_etcd_gives_its_seven_findings() {
    let (file, found) = import(&samples(), "hand-written-etcd", 1);
    let members = file["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["address"], it["etcd"]]));
    let member = |(name, number)| json!([name, format!("198.51.100.5{number}"), {"name": format!("m{number}"), "dataDir": format!("/var/lib/etcd/m{number}.etcd")}]);
    assert_eq!(
        members.collect::<Vec<_>>(),
        [("alpha", 0), ("bravo", 1), ("carol", 2)].map(member)
    );
    assert_eq!(
        [&file["etcd"]["token"], &file["kubernetes"]["version"]],
        ["office", "<missing>"]
    );

    finds(
        &found,
        "etcd.initial-cluster",
        &[
            "fail",
            "alpha/etc/etcd/etcd.conf:9",
            "swallows the next line",
            "differs from",
        ],
    );
    finds(
        &found,
        "etcd.urls",
        &[
            "fail",
            "alpha/etc/etcd/etcd.conf:5",
            "bravo/etc/etcd/etcd.conf:5",
            "carol/etc/etcd/etcd.conf:5",
        ],
    );
    finds(
        &found,
        "etcd.repeats",
        &[
            "fail",
            "etcd.service:10",
            "ETCD_NAME is also given",
            "--listen-client-urls is given twice",
        ],
    );
    finds(
        &found,
        "etcd.clients",
        &["fail", "calico.env:1: Calico lists 2 of the 3 members, and lacks carol"],
    );
    finds(
        &found,
        "import.syntax",
        &["fail", "10-calico.conf:6: it ends before its closing brace"],
    );
    finds(&found, "etcd.coupling", &["fail", "kube-apiserver.service:2"]);
    finds(
        &found,
        "etcd.tls",
        &[
            "warn",
            "bravo/etc/etcd/etcd.conf:4: etcd listens on http://0.0.0.0:2379",
        ],
    );
    assert!(
        found["import.disagreement"].is_null() && found["etcd.config"].is_null(),
        "{found:#}"
    );
}

#[test]
fn each_sample_gives_its_cluster_file_and_report() {
    for (paths, code) in [
        ("kubeadm", 0),
        ("kubespray/inventory.ini", 0),
        ("hosts.yaml", 1),
        ("stacked", 1),
    ] {
        let project = samples();
        import(&project, paths, code);
        let (file, report) = project.run(&format!("import {paths} -v"), code);
        insta::assert_snapshot!(
            format!("import-{}", paths.split(['/', '.']).next().unwrap()),
            format!("{file}---\n{report}")
        );
    }
}

#[test]
fn names_order_and_json_change_nothing() {
    let project = samples();
    let (expected, _) = import(&project, "kubeadm", 0);
    project.write("a", project.read("kubeadm/kubeadm.yaml").replace('\n', "\r\n"));
    project.write(
        "b.ini",
        serde_yaml::from_str::<Value>(&project.read("kubeadm/nodes.yaml"))
            .unwrap()
            .to_string(),
    );
    assert_eq!(import(&project, "b.ini a", 0).0, expected);
}

#[test]
fn a_kubelets_patch_release_and_a_repeated_flag_are_no_fault() {
    let project = samples();
    project.write(
        "kubeadm/kubeadm.yaml",
        project
            .read("kubeadm/kubeadm.yaml")
            .replace("1.34.3", "1.34.9")
            .replace("secure-port", "audit-log-maxage"),
    );
    let (file, found) = import(&project, "kubeadm", 0);
    assert_eq!(file["kubernetes"]["version"], "1.34.9");
    finds(&found, "import.left-out", &["apiServer.extraArgs, which may be secret"]);
}

#[test]
fn each_inventory_has_the_variables_beside_it() {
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
    let (file, found) = import(&project, "prod", 1);
    assert_eq!(file["kubernetes"]["version"], "1.34.1");
    finds(&found, "import.left-out", &["other.yml: all of it"]);
    finds(
        &import(&project, "prod staging", 1).1,
        "import.disagreement",
        &["node1's address is", "kubernetes.version is"],
    );
}

#[test]
fn what_rendered_files_say_is_what_was_rendered() {
    let project =
        Project::rendered(&(edited("[worker]", "[worker], labels: {a: b}") + "etcd: {settings: {max-wals: 9}}"));
    std::fs::remove_file(project.path("cluster.lock")).unwrap();
    let (file, found) = import(&project, "out/nodes", 0);
    let original: Value = serde_yaml::from_str(CLUSTER).unwrap();
    for (node, wanted) in file["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .zip(original["nodes"].as_array().unwrap())
    {
        assert!(
            ["name", "address", "roles"].iter().all(|key| node[key] == wanted[key]),
            "{node} {found:#}"
        );
    }
    assert_eq!(
        file["etcd"],
        json!({"mode": "systemd", "token": "demo", "settings": {"max-wals": "9"}}),
        "{found:#}"
    );
    assert_eq!(file["nodes"][3]["labels"], json!({"a": "b"}));
}

#[test]
fn each_fault_gets_its_file_and_line() {
    #[rustfmt::skip]
    let cases = [
        ("kubeadm/kubeadm.yaml", "v1.34.3", "v1.33.1", "import.disagreement", "kubeadm.yaml:12"),
        ("kubeadm/kubeadm.yaml", "Address: 198.51.100.11}", "Address: 198.51.100.21}", "import.disagreement", "control-plane is true"),
        ("kubeadm/kubeadm.yaml", "point: api.example", "point: <LOAD_BALANCER>:6443", "import.placeholder", "kubeadm.yaml:13"),
        ("kubeadm/kubeadm.yaml", "10.244.0.0/16", "\"${POD_CIDR}\"", "import.placeholder", "kubeadm.yaml:14"),
        ("kubeadm/kubeadm.yaml", "office", "{{ name }}", "import.syntax", "kubeadm.yaml:11: a template's"),
        ("kubeadm/kubeadm.yaml", "maxPods: 200", "maxPods: 'hunter2\n\t", "import.syntax", "kubeadm.yaml:2"),
        ("kubeadm/kubeadm.yaml", "v1beta4", "v1beta2", "kubeadm.config", "kubeadm.yaml:9: v1beta2 is refused"),
        ("kubeadm/kubeadm.yaml", "v1beta4", "v1beta3", "kubeadm.config", "apiServer.extraArgs is a map"),
        ("kubeadm/kubeadm.yaml", "10.244.0.0/16", "198.51.0.0/16", "import.invalid", "198.51"),
        ("kubeadm/kubeadm.yaml", "100.11}", "100.11, bindPort: 8443}", "import.unsupported", "kubeadm.yaml:5"),
        ("kubespray/inventory.ini", "node[1:2]:2222", "ansible_ssh_pass=hunter2", "import.syntax", "inventory.ini:13"),
        ("kubespray/inventory.ini", "ansible_user=", "pw: hunter2=", "import.syntax", "inventory.ini:20"),
        ("kubespray/inventory.ini", "node[1:2]", "node[01:2]", "import.syntax", "inventory.ini:13"),
        ("kubespray/inventory.ini", "=hunter2", "='hunter2", "import.syntax", "inventory.ini:3: a quote"),
        ("kubespray/inventory.ini", "ip=198.51.100.11", "ip='{{ a }}'", "import.placeholder", "inventory.ini:2"),
        ("kubespray/inventory.ini", "[all:vars]", "[kube-node:children]\nk8s-cluster\n[all:vars]", "import.syntax", "within itself"),
        ("stacked/etc/kubernetes/manifests/etcd.yaml", "--name=cp1", "--enable-v2=true", "etcd.config", "etcd.yaml:9"),
        ("hand-written-etcd/bravo/etc/hosts", "100.52", "100.59", "import.disagreement", "carol is 198.51.100.59"),
        ("hand-written-etcd/bravo/etc/etcd/etcd.conf", "office", "home", "import.disagreement", "etcd.token is home"),
        ("hand-written-etcd/bravo/etc/etcd/etcd.conf", "http://bravo:2379", "http://me:hunter2@${HOST}:2379", "import.placeholder", "etcd.conf:7"),
    ];
    for (path, old, new, id, text) in cases {
        let project = samples();
        assert!(project.read(path).contains(old), "{old}");
        project.write(path, project.read(path).replace(old, new));
        finds(
            &import(&project, path.split('/').next().unwrap(), 1).1,
            id,
            &["fail", text],
        );
    }
}

#[test]
fn etcds_own_precedence_holds_across_drop_ins_and_its_yaml_file() {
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
    let member = |name, folder| json!([{"name": "e1", "address": "198.51.100.5", "roles": ["etcd"], "etcd": {"name": name, "dataDir": folder}}]);
    assert_eq!(import(&project, "e1", 1).0["nodes"], member("file", "/srv/a"));

    project.write(
        "e1/etc/etcd.env",
        project.read("e1/etc/etcd.env") + "\nETCD_CONFIG_FILE=/etc/e.yml",
    );
    finds(
        &import(&project, "e1", 1).1,
        "import.unread",
        &["/etc/e.yml is not among the files"],
    );
    project.write(
        "e1/etc/e.yml",
        "name: yaml\ndata-dir: /srv/b\ninitial-advertise-peer-urls: https://198.51.100.5:2380",
    );
    let (file, found) = import(&project, "e1", 1);
    assert_eq!(file["nodes"], member("yaml", "/srv/b"));
    finds(&found, "etcd.config", &["ignores its flags and variables"]);
}

#[test]
fn what_is_no_input_is_named_and_nothing_is_run_or_followed() {
    let project = Project::new("just text");
    project.write("dynamic/inventory", "#!/bin/sh\ntouch ran\n[kube_node]\nw1");
    std::os::unix::fs::symlink(".", project.path("dynamic/loop")).unwrap();
    std::os::unix::fs::symlink("/etc/hosts", project.path("dynamic/hosts")).unwrap();
    for (path, cause) in [
        ("cluster.yaml", "no file is of a kind"),
        ("dynamic", "no file is of a kind"),
        ("none", "cannot read none"),
        ("/dev/zero", "limit"),
    ] {
        assert!(project.run(&format!("import {path}"), 2).1.contains(cause), "{path}");
    }
    assert!(!project.path("ran").exists());
}

#[test]
fn an_adopted_cluster_has_no_founder_and_needs_its_own_cas() {
    let theirs = Project::rendered(CLUSTER);
    let project = Project::new(edited("version: 1.34.3", "version: 1.34.3\n  adopted: true"));
    for name in ["ca.crt", "front-proxy-ca.crt", "etcd/ca.crt", "sa.key"] {
        project.refuses(
            "render cluster.yaml",
            1,
            &format!("{name} is missing, and an adopted cluster has its own"),
        );
        for path in [name.to_owned(), name.replace(".crt", ".key")].map(|it| format!("secrets/demo/{it}")) {
            project.write(&path, theirs.read(&path));
        }
    }
    assert!(
        !project.render("")["notes"]
            .to_string()
            .contains("joins an existing etcd")
    );
    assert!(project.file_of("cp1", "/etc/etcd/etcd.conf").contains("STATE=existing"));
    assert!(
        project
            .file_of("cp1", "/etc/kubernetes/kubeadm.yaml")
            .contains("kind: JoinConfiguration")
    );
    project.write("cluster.yaml", CLUSTER);
    project.refuses("render cluster.yaml", 1, "kubernetes.adopted is locked to true");
}

#[test]
fn an_open_quote_and_a_second_pod_are_named() {
    let project = Project::new("");
    project.write("a/etcd.conf", "ETCD_NAME=\"a\nETCD_ENABLE_V2=\"true\"\n");
    finds(
        &import(&project, "a", 1).1,
        "import.syntax",
        &["etcd.conf:1", "swallows"],
    );
    let pod =
        |name| format!("apiVersion: v1\nkind: Pod\nspec: {{containers: [{{name: {name}, command: [{name}]}}]}}\n");
    project.write("b/pods.yaml", [pod("etcd"), pod("kube-apiserver")].join("---\n"));
    finds(
        &import(&project, "b", 1).1,
        "import.left-out",
        &["pods.yaml:5", "first document"],
    );
}

const URLS: &str =
    "initial-advertise-peer-urls: https://198.51.100.5:2380\nadvertise-client-urls: https://198.51.100.5:2379\n";

/// Imports a member's YAML file with these further lines.
fn import_member(lines: &str) -> (Value, Value) {
    let project = Project::new("");
    project.write("etcd.yml", format!("name: a\ndata-dir: /srv/a\n{lines}"));
    import(&project, "etcd.yml", 1)
}

#[test]
fn the_missing_mark_is_refused_once_in_any_key() {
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
        let wanted = ["has 1 error:", key, "`import` found no value"];
        assert!(wanted.iter().all(|text| errors.contains(text)), "{errors}");
    }
}

#[test]
fn etcds_yaml_is_spelt_as_its_variables() {
    let (file, found) = import_member(&format!(
        "{URLS}cipher-suites: [A, B]\nlog-outputs:\n- stdout\npre-vote: no\ngrpc-keepalive-min-time: 5000000000\n\
         peer-transport-security: {{allowed-cn: [x, y]}}"
    ));
    let expected = json!({"cipher-suites": "A,B", "log-outputs": "stdout", "pre-vote": "false",
        "grpc-keepalive-min-time": "5000000000ns", "peer-cert-allowed-cn": "x,y"});
    assert_eq!(file["etcd"]["settings"], expected, "{found:#}");
    let (_, found) = import_member("listen-peer-urls: ['https://198.51.100.5:2380']");
    finds(
        &found,
        "etcd.config",
        &["fail", "etcd.yml:3: etcd refuses a YAML list for listen-peer-urls"],
    );
}

#[test]
fn what_an_absent_environment_file_may_set_is_missing() {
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
        let (file, found) = import(&project, "etcd.service", 1);
        let unknown = json!({"name": "<missing>", "dataDir": "<missing>"});
        assert!(
            file["nodes"]
                .as_array()
                .unwrap()
                .iter()
                .any(|node| node["etcd"] == unknown),
            "{file:#}"
        );
        assert_eq!(file["etcd"]["token"], "<missing>");
        finds(
            &found,
            "import.missing",
            &[
                "ETCD_NAME; look in /etc/member.env",
                "ETCD_DATA_DIR; look in /etc/member.env",
            ],
        );
        finds(
            &found,
            "import.unread",
            &["etcd.service:3: /etc/member.env is not among the files"],
        );
        assert!(
            found.as_object().unwrap().keys().all(|id| id.starts_with("import.")),
            "{found:#}"
        );
    }
}

#[test]
fn an_api_servers_unknown_flags_are_not_taken_for_empty() {
    let project = Project::new("");
    let command = "kube-apiserver --secure-port=${PORT} --service-cluster-ip-range ${RANGE}";
    project.write(
        "api.service",
        format!("[Service]\nEnvironmentFile=-/etc/api.env\nExecStart={command}"),
    );
    let (file, found) = import(&project, "api.service", 1);
    assert_eq!(file["network"]["serviceSubnet"], "<missing>");
    assert!(found["import.unsupported"].is_null(), "{found:#}");
}

fn write_member(project: &Project, units: &str, settings: &str, name: &str) {
    let unit = "[Service]\nEnvironmentFile=-/etc/etcd/etcd.conf\nExecStart=etcd --name b";
    project.write(&format!("{units}/etcd.service"), unit);
    project.write(
        &format!("{settings}/etcd.conf"),
        format!("ETCD_NAME=a\nETCD_DATA_DIR=/srv/{name}"),
    );
}

fn data_dirs(file: &Value) -> Vec<&str> {
    file["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["etcd"]["dataDir"].as_str().unwrap())
        .collect()
}

#[test]
fn a_unit_is_paired_with_its_file_in_another_folder() {
    let project = Project::new("");
    write_member(&project, "units", "conf", "a");
    for paths in ["conf/etcd.conf units/etcd.service", "units conf"] {
        let (file, found) = import(&project, paths, 1);
        assert_eq!(data_dirs(&file), ["/srv/a"]);
        finds(&found, "etcd.repeats", &["conf/etcd.conf:1, units/etcd.service:3"]);
    }
}

#[test]
fn a_unit_is_never_paired_with_another_hosts_file() {
    let project = Project::new("");
    write_member(&project, "h1/units", "h1/conf", "1");
    write_member(&project, "h2/units", "h2/conf", "2");
    assert_eq!(data_dirs(&import(&project, "h1 h2", 1).0), ["/srv/1", "/srv/2"]);
    assert_eq!(
        data_dirs(&import(&project, "h1 h2/units", 1).0),
        ["/srv/1", "<missing>"]
    );
    project.write(
        "units/etcd.service",
        project.read("h1/units/etcd.service").replace("=-", "="),
    );
    finds(
        &import(&project, "units h1/conf h2/conf", 1).1,
        "import.unread",
        &["may be another host's"],
    );
}

#[test]
fn a_relative_folder_needs_the_units_working_directory() {
    let project = Project::new("");
    project.write("etcd.yml", "name: a\ndata-dir: state/db\nwal-dir: ./wal");
    let (file, found) = import(&project, "etcd.yml", 1);
    assert_eq!(data_dirs(&file), ["<missing>"]);
    finds(&found, "import.missing", &["state/db is relative"]);
    finds(&found, "import.left-out", &["wal-dir, since ./wal is relative"]);
    project.write("etcd.conf", "ETCD_NAME=a");
    assert_eq!(data_dirs(&import(&project, "etcd.conf", 1).0), ["<missing>"]);

    for (setting, data_dir, wal_dir) in [
        ("", "/state/db", json!("/wal")),
        ("/srv", "/srv/state/db", json!("/srv/wal")),
        ("~", "<missing>", Value::Null),
    ] {
        project.write(
            "etcd.service",
            format!("[Service]\nWorkingDirectory={setting}\nExecStart=etcd --config-file /etcd.yml"),
        );
        let (file, _) = import(&project, "etcd.yml etcd.service", 1);
        assert_eq!(data_dirs(&file), [data_dir]);
        assert_eq!(file["etcd"]["settings"]["wal-dir"], wal_dir);
    }
}

#[test]
fn only_the_wrong_url_is_warned_of() {
    let client = "advertise-client-urls: https://198.51.100.5:2379";
    let peer = "initial-advertise-peer-urls: https://198.51.100.5:2380";
    for (lines, wrong, right) in [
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
        let warning = import_member(&lines).1["etcd.adoption"].to_string();
        assert!(
            warning.contains(wrong) && !warning.contains(right),
            "{lines}: {warning}"
        );
    }
    let (_, found) = import_member(&URLS.replace("198.51.100.5", "[2001:db8::5]"));
    assert!(found["etcd.adoption"].is_null(), "{found:#}");
}

#[test]
fn a_switch_that_is_as_rendered_is_no_finding() {
    let switches = "force-new-cluster: false\nproxy: 'off'\nenable-grpc-gateway: true\n\
                    peer-transport-security: {auto-tls: false, client-cert-auth: true}";
    assert_eq!(import_member(&format!("{URLS}{switches}")), import_member(URLS));
    finds(
        &import_member("force-new-cluster: yes").1,
        "etcd.config",
        &["fail", "drops all the others"],
    );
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
        assert_eq!(
            import(&project, "hosts.ini", 1).0["nodes"][1]["roles"],
            roles,
            "{group}"
        );
    }
}

#[test]
fn usual_settings_are_neither_refused_nor_lost() {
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
    for socket in ["unix:///var/run/", "unix:///run/", "/run/"] {
        project.write("kubeadm.yaml", config.replace("unix:///var/run/", socket));
        assert_eq!(import(&project, "kubeadm.yaml hosts.ini", 0).1, json!({}));
    }

    project.write(
        "hosts.ini",
        inventory.replace("access_ip=198.51.100", "access_ip=203.0.113"),
    );
    project.write(
        "kubeadm.yaml",
        config
            .replace("1.34.3", "1.37.0")
            .replace("/var/run", "/opt")
            .replace("6443", "443"),
    );
    let (_, found) = import(&project, "kubeadm.yaml hosts.ini", 1);
    finds(&found, "kubeadm.config", &["fail", "v1beta3 is refused since 1.37"]);
    finds(
        &found,
        "import.left-out",
        &["access_ip", "criSocket", "secure-port, because"],
    );
}

#[test]
fn a_pasted_file_is_told_what_spoils_it() {
    let project = samples();
    let config = project.read("kubeadm/kubeadm.yaml");
    for (text, cause) in [
        (format!("```yaml\n{config}```"), "Markdown"),
        (config.replace("clusterName: ", "clusterName:\u{a0}"), "no-break space"),
        (config.replace("  certSANs", "\tcertSANs"), "spaces in place of tabs"),
        (
            "name: a\ndata-dir: /a\nb:\n\tc: d".to_owned(),
            "spaces in place of tabs",
        ),
        ("[masters]\ncp1\u{a0}ip=198.51.100.11".to_owned(), "no-break space"),
        ("// ours\n{\"cniVersion\": \"1.0.0\"}".to_owned(), "not valid JSON"),
        (
            "{\"cniVersion\": \"1.0.0\", \"plugins\": [1,]}".to_owned(),
            "not valid JSON: ",
        ),
    ] {
        project.write("pasted", text);
        finds(&import(&project, "pasted", 1).1, "import.syntax", &["pasted:", cause]);
    }
    for (bytes, cause) in [
        (&b""[..], "saved: it is empty"),
        (b"\x1f\x8b\x08\0", "saved: it is not text"),
    ] {
        project.write("saved", bytes);
        project.refuses("import saved", 2, cause);
        finds(
            &import(&project, "saved kubeadm", 0).1,
            "import.passed-over",
            &["warn", cause],
        );
    }
}

#[test]
fn a_list_of_nodes_may_be_larger_than_other_files() {
    let project = samples();
    let (expected, _) = import(&project, "kubeadm", 0);
    let padding = vec!["x".repeat(17 << 10); 1 << 10].join("\n# ");
    project.write(
        "kubeadm/nodes.yaml",
        format!("# {padding}\n{}", project.read("kubeadm/nodes.yaml")),
    );
    assert_eq!(import(&project, "kubeadm", 0).0, expected);
}
