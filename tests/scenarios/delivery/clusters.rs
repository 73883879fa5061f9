//! Tests that Ansible and cloud-init each turn bare hosts into a cluster, and then add and remove nodes.
//!
//! A *bare* host has nothing of Kubernetes. A node's *bundle* is its rendered config files and keys, and its *seed* is
//! its rendered cloud-init files. A `Site` is a set of test hosts whose workstation runs the servers they install from.

use joinwright_tests::{Host, in_parallel};

use crate::site::*;

const ALL_IMAGES: &str = "*";

/// Returns three control planes with these roles, and two workers. Each test starts without w2, and adds it later.
///
/// Each number is the last byte of the node's address.
fn five_nodes(control_plane_roles: &str) -> [Node<'_>; 5] {
    [
        ("cp1", 11, control_plane_roles),
        ("cp2", 12, control_plane_roles),
        ("cp3", 13, control_plane_roles),
        ("w1", 21, WORKER),
        ("w2", 22, WORKER),
    ]
}

/// Returns the names of the cluster's Nodes, separated by spaces.
fn node_names(workstation: &Host<'_>) -> String {
    workstation.wait_until("kubectl get nodes -o 'jsonpath={..metadata.name}'")
}

#[test]
fn ansible_forms_grows_and_shrinks_a_cluster() {
    let site = Site::new();
    let nodes = five_nodes(CONTROL_PLANE_WITH_ETCD);
    let file_without_w2 = site.cluster_file(&nodes[..4]);
    site.lab.render(&file_without_w2);
    let workstation = site.boot_workstation();
    workstation.start_registry(ALL_IMAGES);
    let [cp1, cp2, cp3, w1, w2] = nodes.map(|(name, number, _)| boot_with_ssh(&workstation, name, number));

    one_playbook_run_forms_the_cluster(&workstation);
    workstation.set_up_pod_network(&[&cp1, &cp2, &cp3, &w1]);
    workstation.assert_pods_talk(&w1, &cp2);
    // A worker must hold neither a CA's key nor another node's bundle.
    assert_eq!(w1.sh("find / -xdev -name 'ca.key' -o -name 'cp1.tar.gz'"), "");

    further_playbook_runs_change_nothing(&workstation);
    a_joined_node_keeps_its_packages_and_processes(&workstation, &w1, &file_without_w2);

    // Add w2.
    site.lab.render(&site.cluster_file(&nodes));
    run_playbook(&workstation, "bootstrap").exits(0);
    assert_eq!(node_names(&workstation), "cp1 cp2 cp3 w1 w2");

    // Remove cp1 and w2, first from the cluster and then from the cluster file.
    a_dry_run_does_not_remove_cp1(&workstation);
    the_running_cp1_is_removed_and_reset(&workstation, &cp1);
    the_dead_w2_is_removed(&workstation, &w2);
    site.lab.render(&site.cluster_file(&nodes[1..4]));
    run_playbook(&workstation, "bootstrap").exits(0);
    assert_eq!(node_names(&workstation), "cp2 cp3 w1");
    cp2.agent("etcd status").prints("2 of 2 voters live");
    converge_updates_the_api_servers_member_lists(&workstation, [&cp2, &cp3]);

    installing_and_purging_the_agents_package_leaves_cp2_running(&workstation, &cp2);
}

/// More than two hosts must run `bootstrap` at once to initialise the cluster. That must work even with `--forks 2`.
fn one_playbook_run_forms_the_cluster(workstation: &Host<'_>) {
    let playbook = run_playbook(workstation, "bootstrap --forks 2 --diff -vvv")
        .exits(0)
        .prints("Install flannel");
    assert_eq!(changed_hosts(&playbook), ["cp1", "cp2", "cp3", "w1"]);
    assert_eq!(node_names(workstation), "cp1 cp2 cp3 w1");
    assert_no_secret(workstation.lab, &playbook.to_string());
}

fn further_playbook_runs_change_nothing(workstation: &Host<'_>) {
    for arguments in ["bootstrap", "bootstrap --check", "check", "converge --check"] {
        let playbook = run_playbook(workstation, arguments).exits(0);
        assert!(changed_hosts(&playbook).is_empty(), "{playbook}");
    }
}

/// Delivers a bundle with another containerd release and no proxy. The agent must only advise restarting containerd.
fn a_joined_node_keeps_its_packages_and_processes(workstation: &Host<'_>, w1: &Host<'_>, file: &str) {
    let show_pids_and_packages = "systemctl show -p MainPID containerd kubelet; dpkg -l containerd kubelet";
    let before = w1.sh(show_pids_and_packages);

    // The cluster file ignores keys that start with `x-`, so renaming `proxy` removes that setting.
    let changed_file = file
        .replace("containerd: 1.7", "containerd: 2")
        .replace("proxy: ", "x-proxy: ");
    workstation.lab.render(&changed_file);
    run_playbook(workstation, "bootstrap --limit w1 -e joinwright_timeout=1s").prints("systemctl restart containerd");

    assert_eq!(w1.sh(show_pids_and_packages), before);
    w1.agent("converge --dry-run")
        .exits(4)
        .prints("has been removed since containerd started");
}

/// cp1's etcd member has left. The check mode has to name the hosts that the real run changes, and change nothing.
fn converge_updates_the_api_servers_member_lists(workstation: &Host<'_>, control_planes: [&Host<'_>; 2]) {
    let api_servers = || control_planes.map(|host| host.sh("pgrep -ax kube-apiserver"));
    let before = api_servers();
    assert!(before.iter().all(|command| command.contains("10.77.0.11:2379")));

    let check = run_playbook(workstation, "converge --check --diff")
        .exits(0)
        .prints("has another value of --etcd-servers");
    assert_eq!(api_servers(), before);
    let playbook = run_playbook(workstation, "converge --forks 1").exits(0);
    assert_eq!(changed_hosts(&playbook), changed_hosts(&check));
    assert!(api_servers().iter().all(|command| !command.contains("10.77.0.11:2379")));

    for arguments in ["converge --check", "converge"] {
        let playbook = run_playbook(workstation, arguments).exits(0);
        assert!(changed_hosts(&playbook).is_empty(), "{playbook}");
    }
}

fn a_dry_run_does_not_remove_cp1(workstation: &Host<'_>) {
    let playbook = run_playbook(workstation, "remove_node -e joinwright_remove=cp1 --check --diff")
        .exits(0)
        .prints("* delete the Node cp1");
    assert_eq!(changed_hosts(&playbook), ["cp1"]);
    assert_eq!(node_names(workstation), "cp1 cp2 cp3 w1 w2");
}

/// The removal works although `--limit` names no other control plane, and a second removal changes nothing.
fn the_running_cp1_is_removed_and_reset(workstation: &Host<'_>, cp1: &Host<'_>) {
    run_playbook(workstation, "remove_node -e joinwright_remove=cp1 --limit cp1").exits(0);
    let second_removal = run_playbook(workstation, "remove_node -e joinwright_remove=cp1").exits(0);
    assert!(changed_hosts(&second_removal).is_empty());

    cp1.sh("test ! -e /etc/kubernetes/kubelet.conf");
    cp1.run("pgrep -x etcd").exits(1);
}

fn the_dead_w2_is_removed(workstation: &Host<'_>, w2: &Host<'_>) {
    w2.cut_power();
    run_playbook(
        workstation,
        "remove_node -e joinwright_remove=w2 -e joinwright_drain=false",
    )
    .exits(0)
    .prints("If the host is alive");
}

/// No Kubernetes component restarts, and without the agent the API server still comes back after a reboot.
fn installing_and_purging_the_agents_package_leaves_cp2_running(workstation: &Host<'_>, cp2: &Host<'_>) {
    workstation.lab.build_packages();
    let show_pids = "systemctl show -p MainPID containerd kubelet etcd; pgrep -x kube-apiserver";
    let before = cp2.sh(show_pids);

    cp2.sh("dpkg -i /lab/share/dist/joinwright-agent_*
         systemctl is-active joinwright-agent
         dpkg --purge joinwright-agent");
    assert_eq!(cp2.sh(show_pids), before);

    cp2.reboot();
    workstation.wait_until("kubectl --server https://10.77.0.12:6443 get --raw /readyz");
}

/// Edits a seed to look like Proxmox's, which has its own user-data and takes joinwright's part as vendor-data.
const MAKE_PROXMOX_SEED: &str = r"mv vendor-data.mime vendor-data
    printf '#cloud-config\nhostname: vm\nmanage_etc_hosts: true\nfqdn: vm.lab\n' >user-data";

#[test]
fn cloud_init_forms_grows_and_shrinks_a_cluster() {
    let site = Site::new();
    let nodes = five_nodes("roles: control-plane");
    let file_without_w2 = site.cluster_file(&nodes[..4]) + "cloudInit: {embedKeys: true}";
    site.lab.render(&file_without_w2);
    let workstation = site.boot_workstation();
    workstation.start_registry(ALL_IMAGES);
    let hosts = nodes.map(|(name, number, _)| site.lab.boot_bare(name, number));
    let [cp1, cp2, cp3, w1, w2] = &hosts;
    let first_hosts = &hosts[..4];

    // Form the cluster from seeds that hold the bundles.
    in_parallel(first_hosts, |host| {
        if host.name == "w1" {
            reboot_with_edited_seed(host, MAKE_PROXMOX_SEED);
        } else {
            reboot_with_seed(host);
        }
    });
    for host in first_hosts {
        wait_for_cloud_init(host);
    }
    assert_eq!(node_names(&workstation), "cp1 cp2 cp3 w1");
    workstation.set_up_pod_network(&[cp1, cp2, cp3, w1]);
    workstation.assert_pods_talk(w1, cp2);
    assert_no_secret(&site.lab, &cp1.sh("cat /var/log/cloud-init*.log"));

    let no_warnings = [];
    a_new_instance_id_does_not_repeat_the_bootstrap(cp2, &no_warnings);
    // w1 has Proxmox's user-data, which makes cloud-init rewrite /etc/hosts, so two checks warn.
    a_new_instance_id_does_not_repeat_the_bootstrap(w1, &["drift.files", "identity.resolution"]);

    // Add w2, from a seed that fetches its bundle. w2 waits until the control planes have their new bundles.
    let cloud_init = format!("cloudInit: {{bundleUrl: '{FILE_SERVER}/share/out/publish'}}");
    site.lab.render(&(site.cluster_file(&nodes) + &cloud_init));
    reboot_with_seed(w2);
    w2.wait_until("grep 'w2 is not in this control plane.s bundle' /var/log/cloud-init-output.log");
    in_parallel(first_hosts, Host::apply);
    wait_for_cloud_init(w2);

    // Remove cp3. Its seed must not join it again at the next boot.
    cp1.agent("node remove cp3 --yes").exits(0);
    cp3.agent("reset --yes").exits(0);
    cp3.reboot();
    wait_for_cloud_init(cp3);
    assert_eq!(node_names(&workstation), "cp1 cp2 w1 w2");
}

/// Reboots a joined host with a new instance id and hostname in its seed. It must keep its name and stay healthy.
fn a_new_instance_id_does_not_repeat_the_bootstrap(host: &Host<'_>, expected_warnings: &[&str]) {
    let first_result = host.bootstrap_result();
    host.sh("echo '{instance-id: other, local-hostname: vm}' >/var/lib/cloud/seed/nocloud/meta-data");
    host.reboot();
    wait_for_cloud_init(host);

    assert_eq!(host.sh("hostname"), host.name);
    assert_eq!(host.bootstrap_result(), first_result);
    let checked = host.check("--only identity,drift,cluster.node --wait 120s");
    assert_eq!(checked.assert_only_problems(expected_warnings).code, Some(0));
}
