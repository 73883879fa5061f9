//! Tests `bootstrap` against a running cluster: on joined nodes, a reinstalled host, a new worker, and a clone.
//!
//! The agent exits with 1 if it fails or refuses, with 2 for bad usage, and with 3 if it times out while waiting.
//! A host's number, such as the 11 in `boot_with_images(lab, "cp1", 11)`, is the last byte of its IPv4 address.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::five_nodes::{STACKED, WORKER, boot_with_images, cluster_id, five_node_cluster_file};
use joinwright_tests::{EtcdWriter, Host, MACHINE_DEPENDENT_CHECKS};

use crate::shared_cluster::{Cluster, original_file};

#[test]
fn a_second_run_changes_nothing() {
    let cluster = Cluster::lock();
    let [cp1, _, _, w1, _] = &cluster.hosts;
    assert_bootstrap_changes_nothing(cp1);
    assert_bootstrap_changes_nothing(w1);

    cp1.check_when_settled()
        .assert_finding("cluster.nodes", Pass, &["5 Nodes"])
        .assert_finding("cluster.cni", Pass, &[])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

/// Asserts that `bootstrap` changes and restarts nothing, and says so both in JSON and in text.
fn assert_bootstrap_changes_nothing(host: &Host<'_>) {
    let print_pids = "systemctl show -p MainPID kubelet joinwright-agent";
    let state_before = host.dump_state();
    let pids_before = host.sh(print_pids);

    let json = host.bootstrap("-o json").exits(0).json();
    assert_eq!(json["changed"], false, "{json}");
    assert_eq!(json, host.bootstrap_result());

    let ran = host.bootstrap("").exits(0);
    let closing_line = format!("No change: {} already agreed with its bundle.", host.name);
    assert_eq!(ran.stdout.lines().last(), Some(closing_line.as_str()), "{ran}");
    assert!(!ran.stderr.lines().any(|line| line.starts_with("made ")), "{ran}");
    assert!(!ran.stdout.contains("cluster.cni"), "{ran}");

    assert_eq!(host.dump_state(), state_before);
    assert_eq!(host.sh(print_pids), pids_before);
}

/// The founder is the control plane that ran `kubeadm init`, here cp1.
#[test]
fn a_reinstalled_founder_comes_back_into_the_same_cluster() {
    let cluster = Cluster::lock();
    let admin = &cluster.admin;
    let [cp1, cp2, cp3, ..] = &cluster.hosts;
    let original_id = cluster_id(admin);
    let writer = EtcdWriter::start(cp2, &[cp2.number, cp3.number]);

    // This wipes cp1's disk, and boots it as a newly installed host.
    boot_with_images(cluster.lab, "cp1", 11);

    // While cp1 is unplugged from the switch, it does not initialise a new cluster.
    cluster.lab.on_switch("ip link set v-cp1 nomaster");
    cp1.sh("ip neigh flush all");
    let while_unplugged = cp1.bootstrap("--timeout 1s");
    cluster.lab.on_switch("ip link set v-cp1 master br0");
    while_unplugged.exits(3).prints("cannot tell whether a cluster exists");
    cp1.sh("test ! -e /etc/kubernetes/manifests/etcd.yaml");

    // Plugged in again, it joins once --repair has removed its old etcd member.
    cp1.bootstrap("")
        .exits(1)
        .prints("etcd still lists this host as cp1 (")
        .prints("--repair");
    cp1.bootstrap("--repair")
        .exits(0)
        .prints("removed cp1 (")
        .prints("kubeadm join");

    writer.assert_nothing_is_lost();
    admin.set_up_pod_network(&cluster.hosts.each_ref());
    assert_eq!(cluster_id(admin), original_id);
    cp1.check_when_settled()
        .assert_finding("etcd.quorum", Pass, &["3 of 3"])
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

#[test]
fn a_late_worker_joins_without_a_token_and_cannot_rejoin_once_removed() {
    let cluster = Cluster::lock();
    let [cp1, ..] = &cluster.hosts;

    // `kubeadm init` always creates a bootstrap token. This waits until it has expired and is deleted.
    cluster.admin.wait_until(
        r#"tokens=$(kubectl -n kube-system get secrets -o name)
           test -z "$tokens""#,
    );

    let w3 = add_w3_to_the_cluster_file(&cluster);
    a_copied_machine_id_is_found_without_a_token(&w3, cp1);
    a_failed_join_leaves_nothing_behind(&w3);
    the_join_uses_no_token(&cluster, &w3);
    a_removed_worker_cannot_rejoin(&cluster, &w3);
    w3.cut_power();
}

/// Adds and boots w3, and returns it. It cannot join until the control planes have their new bundles.
fn add_w3_to_the_cluster_file(cluster: &Cluster) -> Host<'static> {
    let file_with_w3 = five_node_cluster_file(STACKED, &[("w3", 23, WORKER)]);
    cluster.lab.render(&file_with_w3);
    let w3 = boot_with_images(cluster.lab, "w3", 23);

    // Control planes accept w3's requests only from the address in its bundle. Make the route prefer another source
    // address, to test that the agent sets the right one itself.
    w3.sh("ip addr add 10.77.0.123/32 dev eth0
           ip route change 10.77.0.0/24 dev eth0 src 10.77.0.123");
    w3.bootstrap("--timeout 1s")
        .exits(3)
        .prints("w3 is not in this control plane's bundle");

    cluster.render_and_apply(&file_with_w3);
    w3
}

/// Before it joins, and without a token, w3 can compare its machine-id with those of the cluster's Nodes.
fn a_copied_machine_id_is_found_without_a_token(w3: &Host<'_>, cp1: &Host<'_>) {
    let selected_checks = "--only join.token,identity.clone,identity.unique";
    w3.check_when_settled_with(selected_checks)
        .assert_finding("identity.clone", Pass, &["5 Nodes"])
        .assert_clean();

    let own_id = w3.sh("cat /etc/machine-id");
    let copied_id = cp1.sh("cat /etc/machine-id");
    w3.sh(&format!("echo {copied_id} >/etc/machine-id"));
    w3.check(selected_checks)
        .assert_finding("identity.clone", Fail, &["w3 and cp1", "machine-id"])
        .assert_only_problems(&["identity.clone"]);
    w3.sh(&format!("echo {own_id} >/etc/machine-id"));
}

/// The real `kubeadm join` writes its files, but the kubelet does not start. `bootstrap` then removes those files.
fn a_failed_join_leaves_nothing_behind(w3: &Host<'_>) {
    // Install two scripts. A wrapper around kubeadm makes `join` fail at once, instead of waiting minutes for the
    // kubelet. A stand-in for the kubelet only prints its version.
    w3.sh(r#"printf '%s\n' \
               '#!/bin/sh' \
               'test $1 = join || exec /usr/bin/kubeadm "$@"' \
               '/usr/bin/kubeadm "$@" --skip-phases=kubelet-wait-bootstrap; exit 1' |
               install /dev/stdin /usr/local/bin/kubeadm
             mv /usr/bin/kubelet /root/
             printf '#!/bin/sh\nexec /root/kubelet --version' | install /dev/stdin /usr/bin/kubelet"#);

    w3.bootstrap("")
        .exits(1)
        .prints("`kubeadm join` failed")
        .prints("Nothing of the join is left");
    w3.check("--only join.leftovers,drift.files").assert_clean();

    w3.sh("rm /usr/local/bin/kubeadm
           mv /root/kubelet /usr/bin/");
}

/// w3 joins with a short-lived certificate from a control plane's agent. The bootstrap token is on neither host, and no
/// request was made with a token.
fn the_join_uses_no_token(cluster: &Cluster, w3: &Host<'_>) {
    let [cp1, ..] = &cluster.hosts;
    w3.bootstrap("").exits(0);

    let token = cluster.lab.run("cat", &["secrets/lab/bootstrap-token"]).exits(0).stdout;
    let find_token = format!(
        "grep -rF {} /etc/joinwright /etc/kubernetes /var/lib/joinwright",
        token.trim()
    );
    // grep exits with 1 if it finds nothing.
    w3.run(&find_token).exits(1);
    cp1.run(&find_token).exits(1);

    cluster.admin.sh("kubectl get node w3");
    let requesters = cluster.admin.sh("kubectl get csr -o 'jsonpath={..spec.username}'");
    assert!(requesters.contains("system:node:w3"), "{requesters}");
    assert!(!requesters.contains("system:bootstrap"), "{requesters}");
}

/// w3 is reset, and then deleted from the cluster file. The deletion revokes the certificate in its old bundle.
fn a_removed_worker_cannot_rejoin(cluster: &Cluster, w3: &Host<'_>) {
    w3.agent("reset").exits(2).prints("--yes");
    w3.agent("reset --yes").exits(0).prints("done: delete the Node w3");
    cluster.admin.wait_until(
        r#"node=$(kubectl get node w3 --ignore-not-found)
           test -z "$node""#,
    );
    let second_reset = w3.agent("reset -o json").exits(0).json();
    assert_eq!(second_reset["changed"], false);

    cluster.lab.run("cp", &["-r", "out/nodes/w3", "old-bundle"]).exits(0);
    cluster.render_and_apply(&original_file());
    w3.agent("bootstrap /lab/share/old-bundle").exits(1).prints("revoked");
}

#[test]
fn a_clone_is_stopped_before_the_join_and_reported_after_it() {
    let cluster = Cluster::lock();
    let [.., w2] = &cluster.hosts;

    let clone = boot_with_images(cluster.lab, "clone", 32);
    a_clone_at_another_address_is_refused(&clone, w2);
    a_clone_at_the_originals_address_is_refused(&cluster, &clone, w2);

    // The clone starts again as a newly installed host.
    let clone = boot_with_images(cluster.lab, "clone", 32);
    a_clone_with_a_running_kubelet_is_reported(&cluster.admin, &clone, w2);

    // Clear the clone's traces from w2's journal and the agents' memory. Otherwise the next test would wait minutes
    // for them to expire.
    w2.sh("journalctl --rotate --vacuum-time=1ms
           systemctl restart kubelet");
    for host in &cluster.hosts {
        host.sh("systemctl restart joinwright-agent");
    }
    w2.check_when_settled()
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

/// The clone has w2's bundle, but not its address. Its own agent refuses the bundle, and cp1's refuses its requests.
fn a_clone_at_another_address_is_refused(clone: &Host<'_>, w2: &Host<'_>) {
    clone
        .agent(&format!("bootstrap {}", w2.bundle()))
        .exits(1)
        .prints("the bundle is for w2 at 10.77.0.22");

    // Send requests with w2's certificate, as the clone's agent would if it had accepted the bundle.
    let pki = format!("{}/files/etc/joinwright/agent", w2.bundle());
    let post_to_cp1 = |route: &str| {
        clone.sh(&format!(
            r#"curl -sS --cacert {pki}/ca.crt --cert {pki}/node.crt --key {pki}/node.key \
                 -d '""' https://10.77.0.11:10290{route}"#
        ))
    };

    let join_certificate_route = "/v1/pass";
    assert_eq!(
        post_to_cp1(join_certificate_route),
        "the bundle of w2 is for 10.77.0.22, but the request comes from 10.77.0.32"
    );
    let reply = post_to_cp1("/v1/report");
    assert!(
        reply.contains("only `joinwright status` may ask for the report"),
        "{reply}"
    );
}

/// The clone takes over w2's address, while w2's kubelet keeps running at a new address. The clone must not join as w2.
fn a_clone_at_the_originals_address_is_refused(cluster: &Cluster, clone: &Host<'_>, w2: &Host<'_>) {
    w2.sh("systemctl stop joinwright-agent");
    change_address(cluster, w2, "10.77.0.33");
    change_address(cluster, clone, "10.77.0.22");
    w2.sh("systemctl restart kubelet");

    let ran = clone.agent(&format!("bootstrap {}", w2.bundle()));
    let has_no_kubelet_config = clone.run("test ! -e /var/lib/kubelet/config.yaml").code == Some(0);

    // The cluster is restored before the assertions, so that a failure does not spoil the other tests.
    clone.cut_power();
    change_address(cluster, w2, "10.77.0.22");
    w2.sh("systemctl restart kubelet joinwright-agent");
    cluster.admin.set_up_pod_network(&cluster.hosts.each_ref());

    // Either w2's lease or the check `peer.unique` may be the first to show the clone.
    let ran = ran.exits(1);
    let found_by_lease = ran.stderr.contains("a running kubelet already uses the node name w2");
    let found_by_peer_check = ran.stderr.contains("another running machine");
    assert!(found_by_lease || found_by_peer_check, "{ran}");
    assert!(has_no_kubelet_config, "{ran}");
}

/// Replaces the host's IPv4 address, and makes the cluster's hosts forget the MAC addresses that they have learnt.
fn change_address(cluster: &Cluster, host: &Host<'_>, address: &str) {
    host.sh(&format!(
        "ip -4 addr flush eth0
         ip addr add {address}/24 dev eth0
         ip route add default via 10.77.0.254"
    ));
    for neighbour in cluster.hosts.iter().chain([&cluster.admin]) {
        neighbour.sh("ip neigh flush dev eth0");
    }
}

/// The clone runs a kubelet as w2, without `bootstrap`. w2 reports that. Resetting the clone keeps w2's Node.
fn a_clone_with_a_running_kubelet_is_reported(admin: &Host<'_>, clone: &Host<'_>, w2: &Host<'_>) {
    let print_node_uid = "kubectl get node w2 -o 'jsonpath={.metadata.uid}'";
    let original_uid = admin.sh(print_node_uid);

    start_kubelet_as_copy_of(clone, w2);
    w2.wait_until_check_fails("identity.lease");
    w2.check("--only identity.lease").assert_finding(
        "identity.lease",
        Fail,
        &["something else renews the lease of w2"],
    );
    w2.assert_diagnosed("journalctl -u kubelet", &["identity.shared-lease"]);

    clone.agent("reset --yes").exits(0).prints("The Node w2 stays");
    clone.sh("test ! -e /etc/kubernetes/kubelet.conf");
    assert_eq!(clone.state_of_unit("kubelet"), "inactive");
    clone.cut_power();
    assert_eq!(admin.sh(print_node_uid), original_uid);
}

/// Starts the clone's kubelet with the original's host name, machine-id and credentials, as a copied VM would.
fn start_kubelet_as_copy_of(clone: &Host<'_>, original: &Host<'_>) {
    let archive =
        original.sh("tar -cz /etc/{kubernetes,machine-id} /var/lib/kubelet/{pki,*.yaml} 2>/dev/null | base64 -w0");
    clone.sh(&format!(
        "systemctl stop kubelet
         hostname {}
         echo {archive} | base64 -d | tar -xzC /
         systemctl start kubelet",
        original.name
    ));
}
