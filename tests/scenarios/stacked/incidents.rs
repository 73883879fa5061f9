//! Faults that involve the cluster itself.

use joinwright_model::report::Status::{Fail, Pass, Skip, Warn};
use joinwright_tests::{Host, MACHINE, Writer};

use crate::formation::{self, CONTROL_PLANES};

/// Renders `file` beside the cluster's own, with its secrets or with new ones, and returns a node's bundle.
fn other_bundle<Guard>(
    cluster: &formation::Cluster<Guard>,
    folder: &str,
    file: &str,
    same_secrets: bool,
    node: &str,
) -> String {
    cluster.lab.write(&format!("{folder}/cluster.yaml"), file);
    if same_secrets {
        cluster
            .lab
            .run("cp", &["-r", "secrets", "cluster.lock", folder])
            .exits(0);
    }
    cluster
        .lab
        .joinwright(&["render", &format!("{folder}/cluster.yaml")])
        .exits(0);
    format!("/lab/share/{folder}/out/nodes/{node}")
}

#[test]
fn a_clone_is_stopped_before_it_joins_under_the_same_name() {
    let cluster = formation::shared();
    let clone = cluster.spare();
    let file = formation::file()
        .replace(&clone.address(), "10.77.0.99")
        .replace("10.77.0.21", &clone.address());
    clone
        .agent(&format!("apply {}", other_bundle(&cluster, "clone", &file, true, "w1")))
        .exits(0);
    clone
        .check("--skip peer")
        .finds(
            "identity.unique",
            Fail,
            &["belongs to another machine", "10.77.0.21", "another machine-id"],
        )
        .allowing(MACHINE)
        .only(&["identity.unique"]);
    clone.sh(&format!(
        "echo {} >/etc/machine-id",
        cluster.w1.sh("cat /etc/machine-id")
    ));
    clone
        .check("--skip peer")
        .finds("identity.unique", Fail, &["this host is a clone"])
        .allowing(MACHINE)
        .only(&["identity.unique"]);
}

#[test]
fn a_clone_of_a_joined_node_is_told_so_without_a_bundle() {
    let cluster = formation::shared();
    let clone = cluster.spare();
    let files = cluster.w1.sh(
        "tar -cz /etc/{kubernetes,machine-id,hostname} /var/lib/kubelet/{pki,config.yaml} 2>/dev/null | base64 -w0",
    );
    clone.sh(&format!(
        "systemctl stop kubelet; hostname w1; echo {files} | base64 -d | tar -xzC /"
    ));
    clone
        .check("--only identity.unique")
        .finds("identity.unique", Fail, &["this host is a clone", "10.77.0.21"]);
}

#[test]
fn a_bundle_with_another_ca_is_told_so() {
    let cluster = formation::shared();
    let host = cluster.spare();
    host.agent(&format!(
        "apply {}",
        other_bundle(&cluster, "other", &formation::file(), false, &host.name)
    ))
    .exits(0);
    host.check("--skip peer")
        .finds("join.ca", Fail, &["from another CA"])
        .finds("join.token", Skip, &["join.ca"])
        .allowing(MACHINE)
        .only(&["join.ca"]);
}

#[test]
fn a_joiner_a_minor_version_ahead_fails() {
    let cluster = formation::shared();
    let host = cluster.spare();
    host.apply();
    host.sh("systemctl stop kubelet; rm /usr/bin/kubelet; printf '#!/bin/sh\necho Kubernetes v1.35.0' >/usr/bin/kubelet; chmod +x /usr/bin/kubelet");
    host.check("--skip peer")
        .finds(
            "runtime.version-skew",
            Fail,
            &["1.35.0, which is newer than the live cluster's 1.34.3"],
        )
        .allowing(MACHINE)
        .only(&["runtime.version-skew"]);
}

#[test]
fn an_expired_token_is_named_and_the_advice_revives_it() {
    let cluster = formation::alone();
    let host = cluster.spare();
    host.apply();
    let token = "\"$(cat /etc/joinwright/bootstrap-token)\"";
    cluster.cp1.sh(&format!("kubeadm token delete {token}"));
    // Each API server remembers a good token for a while.
    let until_all_answer = |status: u16| {
        for number in CONTROL_PLANES {
            let ask = format!(
                "curl -sk -o /dev/null -w '%{{http_code}}' --oauth2-bearer {token} https://10.77.0.{number}:6443/api"
            );
            host.wait_until(&format!("test $({ask}) = {status}"));
        }
    };
    until_all_answer(401);
    let advice = format!("kubeadm token create {token}");
    host.check("--skip peer")
        .finds("join.token", Fail, &["has expired", &advice])
        .allowing(MACHINE)
        .only(&["join.token"]);
    cluster.cp1.sh(&advice);
    until_all_answer(200);
    host.check_when_settled_with("--skip peer").allowing(MACHINE).is_clean();
}

#[test]
fn the_first_nodes_resolv_conf_is_looked_for_on_a_joiner() {
    let cluster = formation::alone();
    let host = cluster.spare();
    host.apply();
    let edit = |script: &str| {
        cluster.admin.sh(&format!(
            "kubectl -n kube-system get cm kubelet-config -o yaml | sed '{script}' | kubectl replace -f -"
        ))
    };
    edit(r"s|^    kind: Kubelet.*|&\n    resolvConf: /run/systemd/resolve/resolv.conf|");
    let checked = host.check("--skip peer");
    edit("/resolvConf/d");
    checked
        .finds(
            "network.resolv-conf",
            Fail,
            &["/run/systemd/resolve/resolv.conf, does not exist", "kubelet-config"],
        )
        .allowing(MACHINE)
        .only(&["network.resolv-conf"]);
}

#[test]
fn a_reinstalled_control_plane_repairs_its_stale_member_and_joins() {
    let cluster = formation::alone();
    let (cp1, cp3) = (&cluster.cp1, cluster.lab.host("cp3", 13));
    let id = cp1.sh(&format!(
        "{} | grep cp3 | cut -d, -f1",
        Host::etcdctl(&[11], "member list")
    ));
    let id = id.trim_start_matches('0');
    let writer = Writer::start(cp1, &CONTROL_PLANES);
    cp3.reinstall();
    cp3.apply();
    cp3.check("--only identity.unique")
        .finds("identity.unique", Fail, &["before it was reinstalled"]);
    cluster.admin.wait_until("kubectl delete --ignore-not-found node cp3");

    cp3.check_with("", "--only etcd.leader --wait 60s").is_clean();

    cp3.check("--skip peer")
        .finds("etcd.members", Fail, &[&format!("cp3 ({id})"), "etcd repair"])
        .finds("firewall.reachable", Pass, &[])
        .allowing(MACHINE)
        .only(&["etcd.members"]);
    cp1.check("--skip peer")
        .finds("etcd.reachable", Fail, &["etcd on cp3 does not answer"])
        .allowing(MACHINE)
        .allowing(&["cluster.nodes"])
        .only(&["etcd.reachable"]);

    let complaints = format!("grep -h '{id}' /var/log/pods/*_etcd-*/*/*.log");
    cp1.wait_until(&format!("{complaints} | grep prober"));
    cp1.logs(&complaints, &["etcd.peer-down"]);

    cp3.agent("etcd join").exits(1).says("kubeadm join");
    cp3.agent("etcd repair --yes")
        .exits(0)
        .says(&format!("Removed cp3 ({id})"));
    cp3.join("--skip peer");
    writer.assert_nothing_is_lost();
    cluster
        .admin
        .connect_pods(&[cp1, &cluster.lab.host("cp2", 12), &cp3, &cluster.w1]);
}

#[test]
fn the_founder_is_warned_off_founding_again() {
    let cluster = formation::shared();
    cluster
        .cp1
        .check("--phase pre-join --only cluster")
        .finds("cluster.api", Warn, &["Do not run `kubeadm init`"]);
}

#[test]
fn kube_proxys_iptables_rules_are_followed() {
    let cluster = formation::alone();
    let host = cluster.spare();
    host.apply();
    cluster
        .admin
        .sh("kubectl create service nodeport nobody-home --tcp 80 --node-port 30080");
    host.sh(&format!(
        "systemd-run /lab/programs/kubernetes/{}/kube-proxy --kubeconfig /lab/share/kubeconfig --hostname-override w1 \
           --proxy-mode iptables --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0",
        joinwright_tests::KUBERNETES
    ));
    host.wait_until("iptables-save | grep 'dport 30080.*REJECT' && iptables-save | grep statistic");
    let checked = host.check("--only firewall");
    cluster.admin.sh("kubectl delete service nobody-home");
    checked.finds("firewall.forward", Pass, &[]).is_clean();
}
