//! Tests that a cluster which the last release set up can be upgraded: first its agents, and then its bundles.
//!
//! A `Lab` is a network of simulated hosts.

use std::process::Command;

use joinwright_model::report::Status::{Pass, Skip, Warn};
use joinwright_tests::{EtcdWriter, Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, in_parallel, repository};

/// The commit of the last release.
const LAST_RELEASE: &str = "04044a3";

/// The things that an upgrade must leave as they are.
#[derive(Debug, PartialEq)]
struct ClusterState {
    /// For each host, the PIDs and names of the cluster's processes. The agent is not among them.
    processes: Vec<String>,
    secret_checksums: String,
    node_and_namespace_uids: String,
}

impl ClusterState {
    fn read(admin: &Host<'_>, hosts: &[Host<'_>]) -> Self {
        let processes = hosts
            .iter()
            .map(|host| host.sh("ps -eo pid,comm | grep -E ' (kubelet|kube-.*|etcd|containerd|pause)$'"))
            .collect();
        let checksums = admin
            .lab
            .run("sh", &["-c", "find secrets -type f | sort | xargs sha256sum"]);
        Self {
            processes,
            secret_checksums: checksums.exits(0).stdout,
            node_and_namespace_uids: admin.sh("kubectl get nodes,namespaces -o 'jsonpath={..metadata.uid}'"),
        }
    }
}

#[test]
fn an_upgrade_restarts_nothing_and_loses_nothing() {
    // First with etcd under systemd, and then with stacked etcd.
    set_up_and_upgrade("roles: [control-plane, etcd]");
    set_up_and_upgrade("roles: control-plane");
}

#[test]
fn an_apply_of_the_last_release_is_rolled_back_whole() {
    let lab = Lab::default();
    render_with_last_release(&lab, &cluster_file(&[("cp1", 11, "roles: [control-plane, etcd]")]));
    let host = lab.boot("cp1", 11);
    host.enable_firewall("nftables");
    let read_state = || (host.dump_state(), host.sh("nft --stateless list ruleset"));
    let state_before = read_state();

    host.sh(&format!("/lab/share/released/joinwright-agent apply {}", host.bundle()));
    assert_ne!(read_state().1, state_before.1);

    host.agent("rollback").exits(0);
    assert_eq!(read_state(), state_before);
}

/// Sets up three control planes and a worker with the last release, and upgrades them while a client writes to etcd.
fn set_up_and_upgrade(control_plane_roles: &str) {
    // Each node is its name, the last byte of its address, and its other keys in the cluster file.
    let nodes = [
        ("cp1", 11, control_plane_roles),
        ("cp2", 12, control_plane_roles),
        ("cp3", 13, control_plane_roles),
        ("w1", 21, "roles: worker"),
    ];
    let lab = Lab::default();
    let file = cluster_file(&nodes);
    render_with_last_release(&lab, &file);

    // The tests also run kubectl on the load balancer.
    let admin = lab.boot_load_balancer(&[11, 12, 13]);
    let hosts = nodes.map(|(name, number, _)| lab.boot(name, number));
    let [cp1, cp2, _, w1] = &hosts;
    w1.enable_firewall("nftables");
    cp2.enable_firewall("firewalld");
    in_parallel(&hosts, bootstrap_with_last_release);
    admin.set_up_pod_network(&hosts.each_ref());
    admin.assert_pods_talk(w1, cp2);
    for host in &hosts {
        host.wait_until("pgrep -x kube-proxy");
    }

    let state_before = ClusterState::read(&admin, &hosts);
    let writer = EtcdWriter::start(cp1, &[11, 12, 13]);

    an_old_agent_gives_no_fresh_report(&admin);
    upgrade_agents(&hosts);
    a_setting_that_old_bundles_lack_is_still_immutable(w1, &file);
    cp1.converge("").exits(1).prints("Render it again");
    upgrade_bundles(&lab, &hosts);
    a_snapshot_can_be_taken(cp1);

    writer.assert_nothing_is_lost();
    assert_eq!(ClusterState::read(&admin, &hosts), state_before);
    admin.assert_pods_talk(w1, cp2);
}

fn render_with_last_release(lab: &Lab, file: &str) {
    build_last_release(lab);
    lab.write("cluster.yaml", file);
    lab.run(lab.share().join("released/joinwright"), &["render", "cluster.yaml"])
        .exits(0);
}

/// Builds the last release's programs from the repository's history, and copies them to /lab/share/released.
/// The build is cached.
fn build_last_release(lab: &Lab) {
    let script = format!(
        r#"folder="$JOINWRIGHT_CACHE/releases/{LAST_RELEASE}"
           if [ ! -d "$folder" ]; then
             mkdir -p "$folder.new"
             git archive {LAST_RELEASE} | tar -xC "$folder.new"
             mv "$folder.new" "$folder"
           fi
           cd "$folder"
           cargo build --locked --workspace --bins --target-dir target
           mkdir "$1"
           cp target/debug/joinwright target/debug/joinwright-agent "$1""#
    );
    let mut build = Command::new("sh");
    build
        // "-" becomes the script's $0, so that the next argument is $1.
        .args(["-ec", &script, "-"])
        .arg(lab.share().join("released"))
        .current_dir(repository());
    assert!(build.status().unwrap().success());
}

fn bootstrap_with_last_release(host: &Host<'_>) {
    host.import_images();
    host.sh(&format!(
        "/lab/share/released/joinwright-agent bootstrap {}",
        host.bundle()
    ));
}

/// `status --fresh` asks for a new run of the checks. The old agent does not support that, so its report is stale.
fn an_old_agent_gives_no_fresh_report(admin: &Host<'_>) {
    // Exit code 3 means that nothing failed, but something could not be determined.
    let status = admin
        .run("joinwright status /lab/share/cluster.yaml --fresh --node cp1 -o json")
        .exits(3)
        .json();
    assert_eq!(status["nodes"][0]["status"], "stale", "{status}");
}

/// Runs the new agent's `bootstrap` with the old bundles. It goes host by host, so that new agents talk to old ones.
fn upgrade_agents(hosts: &[Host<'_>]) {
    for host in hosts {
        host.bootstrap("").exits(0);
        // The service's process must now run the new agent's executable.
        host.sh("cmp /proc/$(systemctl show --value -p MainPID joinwright-agent)/exe /lab/share/bin/joinwright-agent");
    }
    for host in hosts {
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            // An old bundle has neither a worker's kubelet settings nor kube-proxy's mode, so these are skipped.
            .assert_finding("firewall.node-ports", Skip, &["kube-proxy's mode"])
            .allowing(&["drift.kubelet", "firewall.node-ports"])
            .assert_clean();
    }
}

/// A change of `cpuManagerPolicy` must be refused. The old bundle does not record that setting, so the agent has to
/// read its current value from the host.
fn a_setting_that_old_bundles_lack_is_still_immutable(w1: &Host<'_>, file: &str) {
    let lab = w1.lab;

    // Render the edit in a copy of the project, which leaves the cluster's own bundles as they are.
    let edited_file = file.replace("{evictionHard", "{cpuManagerPolicy: static, evictionHard");
    lab.run("sh", &["-ec", "mkdir edit; cp -r secrets cluster.lock edit"])
        .exits(0);
    lab.write("edit/cluster.yaml", edited_file);
    lab.joinwright(&["render", "edit/cluster.yaml"]).exits(0);

    w1.agent("apply /lab/share/edit/out/nodes/w1")
        .exits(1)
        .prints("cpuManagerPolicy cannot change from none to static");
}

/// Renders the same cluster file with this release, and runs `bootstrap` and `converge` with the new bundles.
///
/// Files that only the last release made must be deleted, both in the output folder and on the hosts.
fn upgrade_bundles(lab: &Lab, hosts: &[Host<'_>]) {
    let rendered = lab.joinwright(&["render", "cluster.yaml"]).exits(0);
    assert!(!rendered.stderr.contains("will refuse"), "{rendered}");
    lab.run("test", &["!", "-e", "out/cloud-init/cp1"]).exits(0);

    for host in hosts {
        host.bootstrap("").exits(0);
        host.sh("test ! -e /etc/joinwright/bootstrap-token");
    }

    // Behind firewalld, the NodePorts stay open to everyone until the administrator closes them.
    let behind_firewalld = &hosts[1];
    behind_firewalld
        .check("--only firewall.node-ports")
        .assert_finding("firewall.node-ports", Warn, &["--force"]);
    behind_firewalld
        .agent(&format!("apply --force {}", behind_firewalld.bundle()))
        .exits(0);

    in_parallel(hosts, |host| host.converge("").exits(0));
    for host in hosts {
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
        let second_run = host.bootstrap("-o json").exits(0).json();
        assert_eq!(second_run["changed"], false);
    }
}

fn a_snapshot_can_be_taken(cp1: &Host<'_>) {
    cp1.sh("systemctl start joinwright-etcd-snapshot.service
            ls /var/lib/joinwright/snapshots/*.db");
    cp1.check("--only etcd.snapshots")
        .assert_finding("etcd.snapshots", Pass, &[]);
}
