use serde_json::{Value, json};

use crate::project::{CLUSTER, Project, edited};

fn plan(project: &Project, node: &str) -> Value {
    serde_json::from_str::<Value>(&project.read(&format!("out/nodes/{node}/node.json"))).unwrap()["plan"].take()
}

#[test]
fn a_teammates_checkout_never_makes_a_second_ca() {
    let (first, teammate) = (Project::rendered(CLUSTER), Project::new(CLUSTER));
    teammate.write("cluster.lock", first.read("cluster.lock"));
    for command in ["render", "kubeconfig", "secrets renew"] {
        teammate.refuses(
            &format!("{command} cluster.yaml"),
            1,
            "this cluster has its secrets already",
        );
    }
    let other = Project::rendered(CLUSTER);
    teammate.refuses(
        &format!("render cluster.yaml --secrets {}", other.path("secrets/demo").display()),
        1,
        "is not this cluster's",
    );

    teammate.render("--no-secrets");
    teammate.render(&format!("--secrets {}", first.path("secrets/demo").display()));
    assert!(teammate.tree("out") == first.tree("out"));
}

#[test]
fn what_a_running_cluster_cannot_change_is_refused() {
    let project = Project::rendered(CLUSTER);
    for (cluster_file, key) in [
        (edited("api.demo", "new.demo"), "kubernetes.endpoint is locked"),
        (edited("10.244", "10.245"), "network.podSubnet is locked"),
        (edited(", etcd", ""), "etcd.mode is locked"),
        (
            edited("version:", "founder: cp2\n  version:"),
            "kubernetes.founder is locked to cp1",
        ),
    ] {
        project.write("cluster.yaml", cluster_file);
        project.refuses("render cluster.yaml", 1, key);
    }
}

#[test]
fn the_founder_and_the_first_members_never_move() {
    let project = Project::rendered(CLUSTER);
    let (conf, founding_id) = (
        project.file_of("cp2", "/etc/etcd/etcd.conf"),
        plan(&project, "cp2")["etcd"]["foundingId"].take(),
    );
    project.write(
        "cluster.yaml",
        edited("cp1, address: 198.51.100.11", "cp0, address: 198.51.100.10"),
    );
    project.render("");
    assert!(
        project
            .tree("out")
            .values()
            .all(|(_, content)| !content.contains("InitConfiguration"))
    );
    assert!(project.file_of("cp0", "/etc/etcd/etcd.conf").contains("STATE=existing"));
    assert_eq!(project.file_of("cp2", "/etc/etcd/etcd.conf"), conf);
    assert_eq!(plan(&project, "cp0")["etcd"]["foundingId"], founding_id);
    assert_eq!(plan(&project, "cp2")["revokedAgentKeys"].as_array().unwrap().len(), 1);
    assert_eq!(plan(&project, "w1")["revokedAgentKeys"], json!([]));
}

#[test]
fn a_damaged_lock_is_not_replaced() {
    let project = Project::rendered(CLUSTER);
    let lock = project.read("cluster.lock");
    for (content, message) in [
        (String::new(), "damaged"),
        (lock[..lock.len() / 3].to_owned(), "damaged"),
        (format!("<<<<<<< HEAD\n{lock}"), "merge conflict"),
        (lock.replace("format: 1", "format: 2"), "needs a later joinwright"),
    ] {
        project.write("cluster.lock", content);
        project.refuses("render cluster.yaml", 2, message);
    }
    project.write("cluster.lock", lock.replace('\n', "\r\n"));
    assert_eq!(project.render("")["changed"], false);
}

#[test]
fn first_renders_at_once_make_one_ca() {
    let project = Project::new(CLUSTER);
    let changed = std::thread::scope(|scope| {
        let runs: Vec<_> = (0..4)
            .map(|_| scope.spawn(|| project.render("")["changed"] == true))
            .collect();
        runs.into_iter()
            .map(|run| run.join().unwrap())
            .filter(|changed| *changed)
            .count()
    });
    assert_eq!(changed, 1);
}

#[test]
fn a_lost_lock_does_not_found_the_cluster_again_in_silence() {
    let project = Project::rendered(CLUSTER);
    project.write("renamed.yaml", CLUSTER);
    project.refuses("render renamed.yaml", 1, "cluster.lock is the lock of cluster demo");
    std::fs::remove_file(project.path("cluster.lock")).unwrap();
    assert!(project.render("")["notes"].to_string().contains("chosen anew"));
    project.write("cluster.yaml", edited("name: cp1", "name: first"));
    assert!(
        project.render("")["notes"]
            .to_string()
            .contains("no bundle runs `kubeadm init`")
    );
}

#[test]
fn keys_in_the_output_are_never_written_over() {
    let project = Project::rendered(CLUSTER);
    project.write("other/cluster.yaml", CLUSTER);
    project.refuses(
        "render cluster.yaml --no-secrets",
        1,
        "would be replaced by placeholders",
    );
    project.refuses(
        "render other/cluster.yaml --output-dir out",
        1,
        "would be replaced by another CA's",
    );
}
