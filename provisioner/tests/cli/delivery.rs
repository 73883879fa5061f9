//! The inventory, the archives and the seeds.

use std::fs;

use joinwright_common::sha256_hex;
use serde_json::{Value, json};

use crate::project::{CLUSTER, Project, edited, with_workers};

const EXAMPLE: &str = include_str!("../../../examples/bare-hosts.yaml");

fn yaml(project: &Project, path: &str) -> Value {
    serde_yaml::from_str(&project.read(path)).unwrap()
}

fn script(project: &Project, node: &str) -> String {
    let config = yaml(project, &format!("out/cloud-init/{node}/user-data"));
    config["write_files"].as_array().unwrap().last().unwrap()["content"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_nodes_ssh_settings_win_over_the_shared_ones() {
    let shared = "ssh: {user: ops, port: 2222, keyFile: keys/a, jumpHost: b@c}";
    let project = Project::rendered(&(edited("[worker]", "[worker], ssh: {host: w.example, user: root}") + shared));
    let hosts = &yaml(&project, "out/inventory.yaml")["joinwright"]["hosts"];
    let expected = json!({
        "ansible_host": "w.example", "ansible_user": "root", "ansible_port": 2222, "ip": "198.51.100.21",
        "ansible_ssh_private_key_file": project.path("keys/a"), "ansible_ssh_common_args": "-o ProxyJump=b@c",
    });
    assert_eq!(hosts["w1"], expected);
    assert_eq!(
        [&hosts["cp1"]["ansible_host"], &hosts["cp1"]["ansible_user"]],
        ["198.51.100.11", "ops"]
    );
}

#[test]
fn braces_are_no_template_to_ansible() {
    let project = Project::rendered(&format!("{CLUSTER}ssh: {{keyFile: '/{{{{ a }}}}'}}"));
    assert!(project.read("out/inventory.yaml").contains(r#"!unsafe "/{{ a }}""#));
}

#[test]
fn a_workers_user_data_fits_aws_in_the_largest_cluster() {
    let settings = EXAMPLE
        .split_once("\nssh:")
        .unwrap()
        .1
        .lines()
        .filter(|line| !line.contains("bundleUrl"));
    let project = Project::new(with_workers(9996) + "ssh:" + &settings.collect::<Vec<_>>().join("\n"));
    let small = project
        .read("cluster.yaml")
        .replace(&with_workers(9996), &with_workers(10));
    project.render("--no-secrets --node n00005");
    let size = |project: &Project| project.read("out/cloud-init/n00005/user-data").len();
    let large = size(&project);

    // Real keys for so many take long, so what they add is measured on a small cluster.
    let project = Project::new(small);
    project.render("--no-secrets");
    let without_keys = size(&project);
    project.render("");
    let whole = large + size(&project) - without_keys;
    assert!(whole < 16_000, "{whole}");
}

#[test]
fn no_seed_holds_a_ca_or_etcd_key_unless_the_file_asks() {
    let seeds = |project: &Project| {
        let tree = project.tree("out");
        let nodes = tree
            .keys()
            .filter_map(|path| path.strip_prefix("cloud-init/")?.strip_suffix("/user-data"));
        nodes.collect::<Vec<_>>().join(" ")
    };
    let file = edited(".13, roles: [control-plane, etcd]", ".13, roles: [etcd]");
    assert_eq!(seeds(&Project::rendered(&file)), "w1");
    let project = Project::rendered(&format!("{file}cloudInit: {{embedKeys: true}}"));
    assert_eq!(seeds(&project), "cp1 cp2 cp3 w1");

    // The seeds of an earlier render go too.
    project.write("cluster.yaml", &file);
    let notes = project.render("")["notes"].to_string();
    assert!(
        notes.contains("No cloud-init seed was written for cp1, cp2, cp3"),
        "{notes}"
    );
    assert_eq!(seeds(&project), "w1");
    assert!(!project.path("out/cloud-init/cp1").exists());

    let calico = edited("podSubnet:", "cni: calico-etcd\n  podSubnet:") + "etcd: {allowWorkerAccess: true}";
    assert_eq!(seeds(&Project::rendered(&calico)), "");
}

#[test]
fn a_url_pins_the_archive() {
    let project = Project::rendered(CLUSTER);
    project.write(
        "cluster.yaml",
        format!("{CLUSTER}cloudInit: {{bundleUrl: 'https://a.example/b/?sig=c'}}"),
    );
    assert_eq!(project.render("")["notes"], json!([]));
    let sha256 = sha256_hex(&fs::read(project.path("out/archives/cp1.tar.gz")).unwrap());
    let script = script(&project, "cp1");
    assert!(
        script.contains(&format!(
            "fetch 'https://a.example/b/cp1/{sha256}.tar.gz?sig=c' {sha256} "
        )),
        "{script}"
    );
    assert!(!script.contains("base64"));
    assert_eq!(
        sha256_hex(&fs::read(project.path(&format!("out/publish/cp1/{sha256}.tar.gz"))).unwrap()),
        sha256
    );

    project.write("cluster.yaml", project.read("cluster.yaml") + "\nagent: {port: 9999}");
    project.render("");
    assert_eq!(
        project
            .tree("out/publish")
            .keys()
            .filter(|path| path.ends_with(".gz") && !path.contains(&sha256))
            .count(),
        4
    );
    assert!(!project.path(&format!("out/publish/cp1/{sha256}.tar.gz")).exists());

    project.write("cluster.yaml", format!("{CLUSTER}cloudInit: false"));
    assert_eq!(project.render("")["notes"], json!([]));
    assert!(!project.path("out/cloud-init").exists() && !project.path("out/publish").exists());
    assert!(project.path("out/archives/cp1.tar.gz").exists());
}

#[test]
fn the_users_cloud_config_is_kept_as_typed() {
    let config = "{runcmd: [a], ssh_pwauth: no, write_files: [{path: /a, permissions: 0640, content: 'no'}]}";
    let project = Project::rendered(&format!(
        "{CLUSTER}cloudInit: {{config: {config}, timeout: 1h, repair: true}}"
    ));
    let merged = yaml(&project, "out/cloud-init/w1/user-data");
    assert_eq!(
        json!([
            merged["runcmd"],
            merged["ssh_pwauth"],
            merged["write_files"][0],
            merged["hostname"]
        ]),
        json!([["a"], false, {"path": "/a", "permissions": "0640", "content": "no"}, "w1"])
    );
    assert!(script(&project, "w1").contains(" --timeout 3600s --repair "));
}

#[test]
fn what_holds_keys_is_private_and_another_programs_file_is_never_replaced() {
    let project = Project::rendered(CLUSTER);
    let tree = project.tree("out");
    for path in [
        "archives/w1.tar.gz",
        "cloud-init/w1/user-data",
        "cloud-init/w1/vendor-data.mime",
    ] {
        assert_eq!(tree[path].0, 0o600, "{path}");
    }
    project.write("out/inventory.yaml", "mine");
    project.refuses("render cluster.yaml", 1, "inventory.yaml was not written by joinwright");
}

#[test]
fn a_password_shows_in_no_error_and_no_diff() {
    let project = Project::rendered(CLUSTER);
    for (setting, code) in [
        ("proxy: http://me:hunter2@proxy.example:3128", 4),
        ("proxy: me:hunter2@proxy.example:3128", 2),
        ("proxy: {htps: 'http://me:hunter2@proxy.example'}", 2),
        ("proxy: 'http://me:hunter2/#@proxy.example'", 2),
        ("registryMirrors: {docker.io: 'https://me:hunter2@a'}", 2),
        ("cloudInit: {bundleUrl: 'https://a/b.gz?sig=hunter2'}", 2),
        (
            "cloudInit: {bundleUrl: 'https://a/?sig=hunter2', config: {password: hunter2}}",
            4,
        ),
        ("cloudInit: {password: hunter2}", 2),
    ] {
        project.write("cluster.yaml", format!("{CLUSTER}{setting}"));
        for format in ["text", "json"] {
            let (stdout, stderr) = project.run(&format!("render cluster.yaml --diff -o {format}"), code);
            assert!(
                !stdout.contains("hunter2") && !stderr.contains("hunter2"),
                "{stdout}{stderr}"
            );
        }
    }
}

#[test]
fn the_first_render_says_that_no_named_repository_has_etcd() {
    let is_noted = |file: &str| {
        Project::new(file).render("")["notes"]
            .to_string()
            .contains("pkgs.k8s.io has no etcd")
    };
    assert!(is_noted(CLUSTER));
    assert!(!is_noted(&format!("{CLUSTER}packages: false")) && !is_noted(&CLUSTER.replace(", etcd", "")));
    assert!(!is_noted(&format!(
        "{CLUSTER}packages: {{repositories: [pkgs.k8s.io, {{deb: 'https://a.example'}}]}}"
    )));
}

#[test]
fn exclusions_are_also_written_as_apt_and_wget_read_them() {
    let project = Project::rendered(&format!(
        "{CLUSTER}proxy: {{https: 'http://p.example', noProxy: ['*.a.example', 192.0.2.0/24]}}
packages: {{repositories: [{{deb: 'https://192.0.2.7:8443/deb'}}, {{rpm: 'https://203.0.113.7/rpm'}}]}}"
    ));
    let file = project.read("out/nodes/w1/files/etc/joinwright/proxy.env");
    assert!(
        file.contains(",.a.example,192.0.2.0/24,192.0.2.7") && !file.contains("203.0.113.7"),
        "{file}"
    );
}

#[test]
fn the_collection_has_the_programs_version() {
    let galaxy: serde_yaml::Value = serde_yaml::from_str(include_str!("../../../ansible/galaxy.yml")).unwrap();
    assert_eq!(galaxy["version"], env!("CARGO_PKG_VERSION"));
}
