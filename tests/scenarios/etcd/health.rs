//! What `check` and `etcd status` make of a running cluster.

use joinwright_model::report::Status::{Fail, Pass, Unknown, Warn};
use joinwright_tests::{Host, Lab, MACHINE, Writer};

use crate::rig::*;

#[test]
fn forced_elections_are_churn_and_a_high_term_alone_is_not() {
    let lab = Lab::rendering(&file(3));
    let hosts = founded::<3>(&lab, "current");
    let (e1, client) = (&hosts[0], client(&lab));
    let writer = Writer::start(&client, &[1, 2, 3]);
    let shown = e1.agent("etcd status").exits(0).says("1 more may fail").says("leader");
    for (name, id) in members(e1) {
        assert!(
            shown
                .stdout
                .lines()
                .any(|line| line.split_whitespace().take(2).eq([&id, &name])),
            "{shown}"
        );
    }
    for host in hosts.iter().cycle().take(24) {
        move_lead(host, &[1, 2, 3]);
    }
    e1.check("--only etcd")
        .finds("etcd.churn", Warn, &["new leaders in", "etcd.fsync", "etcd.round-trip"]);
    e1.agent("explain etcd.churn").exits(0).says("`pick_first` are routine");

    // The counters start afresh, and the term stays.
    hosts.iter().for_each(|host| drop(host.sh("systemctl stop etcd")));
    start(&hosts.each_ref());
    writer.assert_nothing_is_lost();
    e1.check("--only etcd --wait 60s")
        .finds("etcd.churn", Pass, &["elections are rare"])
        .allowing(MACHINE)
        .is_clean();
    assert!(status(e1)["members"][0]["term"].as_u64().unwrap() > 20);

    cut(&hosts[2], e1);
    cut(&hosts[2], &hosts[1]);
    client.wait_until_it_fails("etcd.leader");
    members(e1);
    client
        .check("--only etcd")
        .finds("etcd.leader", Fail, &["cut off", "e3 ("])
        .allowing(MACHINE)
        .only(&["etcd.leader"]);
    client.check("--only etcd.quorum").finds(
        "etcd.quorum",
        Fail,
        &["serves no linearizable read", "no more may fail"],
    );
}

#[test]
fn a_full_database_is_named_and_the_advice_clears_it() {
    let lab = Lab::rendering(&format!(
        "{}etcd: {{settings: {{quota-backend-bytes: 4000000}}}}",
        file(1)
    ));
    let [e1] = founded(&lab, "current");
    let put = format!("head -c 100000 /dev/zero | tr '\\0' x | {}", ctl(&e1, "put big"));
    e1.sh(&format!(
        "while joinwright-agent check --only etcd.size --strict; do {put}; done"
    ));
    e1.check("--only etcd")
        .finds("etcd.size", Warn, &["of 3.81 MiB"])
        .allowing(MACHINE)
        .only(&["etcd.size"]);
    e1.sh(&format!("while {put}; do :; done"));
    let revision = format!(
        "$({} | grep -oP 'revision\":\\K[0-9]+')",
        ctl(&e1, "endpoint status -w json")
    );
    e1.sh(&format!(
        "{}; {}",
        ctl(&e1, &format!("compact --physical {revision}")),
        ctl(&e1, "defrag")
    ));
    e1.check("--only etcd")
        .finds("etcd.alarms", Fail, &["NOSPACE", "raised for e1", "alarm disarm"])
        .allowing(MACHINE)
        .only(&["etcd.alarms"]);
    e1.agent("etcd snapshot").exits(0);
    e1.sh(&ctl(&e1, "alarm disarm"));
    e1.check("--only etcd").allowing(MACHINE).is_clean();
}

fn without_the_gateway(release: &str) {
    let lab = Lab::rendering(&file(2));
    let hosts = [1, 2].map(|number| member(&lab, number, release));
    hosts
        .iter()
        .for_each(|host| drop(host.sh("echo ETCD_ENABLE_GRPC_GATEWAY=false >>/etc/etcd/etcd.conf")));
    start(&hosts.each_ref());
    let [e1, e2] = &hosts;
    e1.check("--only etcd --skip etcd.version --wait 60s")
        .finds("etcd.reachable", Warn, &["gateway is off"])
        .finds("etcd.quorum", Pass, &["2 of 2"])
        .finds("etcd.members", Pass, &[&id_of(e1, e2)])
        .allowing(MACHINE)
        .only(&["etcd.reachable"]);
    assert!(status(e1)["members"][1]["term"].is_null());
    e1.agent("etcd remove e2 --yes").exits(1).says("gateway is off");
    e1.agent("etcd snapshot").exits(1).says("gateway is off");

    let client = client(&lab);
    for host in &hosts {
        host.sh("nft 'table inet cut { chain input { type filter hook input priority 0; ip saddr 10.77.0.11 tcp dport 2380 reject; }; }'");
    }
    client
        .check("--only etcd")
        .finds("etcd.leader", Pass, &[])
        .finds("etcd.members", Unknown, &["gateway is off"]);
    // kubeadm refuses 3.4, which is a failure beside the unknowns.
    client
        .agent("etcd status")
        .exits(if release == "3.4" { 1 } else { 3 })
        .says(&id_of(e1, e2));
}

#[test]
fn without_the_gateway_the_other_endpoints_tell_what_they_can() {
    without_the_gateway("3.4");
    without_the_gateway("current");
}

#[test]
fn each_reason_why_an_endpoint_is_out_of_reach_has_its_words() {
    let lab = Lab::rendering(&file(1));
    let [e1] = founded(&lab, "current");
    e1.sh(
        "systemd-run -p Type=notify etcd --data-dir /root/plain --listen-peer-urls http://127.0.0.1:3380 \
             --listen-client-urls http://127.0.0.1:3379 --advertise-client-urls http://127.0.0.1:3379
           echo 10.77.0.1 alias.lab.test >>/etc/hosts",
    );
    let agent = "/etc/joinwright/agent";
    for (arguments, cause) in [
        ("--endpoints https://nowhere.invalid:2379", "does not resolve"),
        ("--endpoints https://10.77.0.1:2479", "refused"),
        ("--endpoints https://alias.lab.test:2379", "not valid for name"),
        ("--endpoints https://127.0.0.1:3379", "does not speak TLS"),
        ("--endpoints http://10.77.0.1:2379", "speaks only TLS"),
        (&format!("--cacert {agent}/ca.crt"), "comes from another CA"),
        (
            &format!("--cert {agent}/node.crt --key {agent}/node.key"),
            "refuses this host's certificate",
        ),
        (
            &format!("--cert {agent}/node.crt --key /etc/hosts"),
            "certificate or key is unusable",
        ),
    ] {
        e1.agent(&format!("etcd status {arguments}"))
            .exits(1)
            .says("FAIL etcd.reachable")
            .says(cause);
    }
    e1.agent("etcd status --cacert /no/such").exits(2).says("No such file");
    e1.sh("echo ETCD_LISTEN_CLIENT_HTTP_URLS=https://10.77.0.1:2479 >>/etc/etcd/etcd.conf; systemctl restart etcd");
    e1.check("--only etcd.reachable")
        .finds("etcd.reachable", Unknown, &["listen-client-http-urls"]);
}

#[test]
fn a_host_without_a_bundle_finds_the_cluster_through_its_own_member() {
    let lab = Lab::rendering(&file(3));
    let [e1, _e2, e3] = founded(&lab, "current");
    e1.sh("rm /var/lib/joinwright/node.json");
    assert_eq!(status(&e1)["mayFail"], 1);
    e1.check("--role etcd --only etcd")
        .finds("etcd.config", Pass, &["name is e1, from /etc/etcd/etcd.conf:2"])
        .allowing(MACHINE)
        .allowing(&["etcd.snapshots"])
        .is_clean();

    e1.sh(&format!("mkdir -p /etc/calico; echo ETCD_ENDPOINTS=https://10.77.0.1:2379,https://10.77.0.2:2379 >/etc/calico/calico.env
                    sed -i '/ADVERTISE_PEER/s/2380/2390/' /etc/etcd/etcd.conf; chmod 755 {DATA}; chown root {DATA}/member/snap/db"));
    e1.check("--role etcd --only etcd")
        .finds("etcd.clients", Warn, &["/etc/calico/calico.env:1 lacks e3"])
        .finds(
            "etcd.members",
            Fail,
            &["etcd has https://10.77.0.1:2380", "sets https://10.77.0.1:2390"],
        )
        .finds("etcd.data-dir", Fail, &["snap/db belongs to root", "mode 0755"])
        .allowing(MACHINE)
        .allowing(&["etcd.snapshots"])
        .only(&["etcd.clients", "etcd.members", "etcd.data-dir"]);

    e3.sh(&format!(
        "systemctl stop etcd; mount -t tmpfs -o mode=700,uid=$(id -u etcd) none {DATA}"
    ));
    e3.check("--only etcd.data-dir")
        .finds("etcd.data-dir", Fail, &["tmpfs"]);
    e3.sh(&format!(
        "umount {DATA}; rm -r {DATA}/member /var/lib/joinwright/node.json"
    ));
    e1.agent("etcd repair --yes")
        .exits(1)
        .says("has no bundle, so it cannot contact other agents");
    e3.agent("etcd repair --yes --endpoints https://10.77.0.1:2379")
        .exits(1)
        .says("not among the endpoints");
    e3.sh("touch /etc/systemd/system/etcd-main.service");
    e3.agent("etcd repair --yes --endpoints https://10.77.0.1:2379,https://10.77.0.2:2379")
        .exits(1)
        .says("etcd-main.service may keep its data anywhere");
    e3.sh("rm /etc/systemd/system/etcd-main.service");
    e3.agent("etcd join --repair --endpoints https://10.77.0.1:2379,https://10.77.0.2:2379")
        .exits(0);
    assert_eq!(
        e3.sh(&Host::etcdctl(&[3], "member list | grep -c 'started.*false'")),
        "3"
    );
    lab.boot("bare", 12).agent("etcd status").exits(2).says("--endpoints");
}
