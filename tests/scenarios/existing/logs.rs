//! `diagnose`, on what the real programs print. Messages that take a cluster are in `adoption` and in the incidents.

use joinwright_tests::Lab;

/// etcd, until it says `words` or ends. Each has a log of its own, since an earlier one may hold the same words,
/// and is waited for, since the next one needs its ports.
fn etcd_until(words: &str, flags: &str) -> String {
    format!(
        "log=$(mktemp); etcd --data-dir $(mktemp -d) {flags} >>$log 2>&1 &
         until grep -q '{words}' $log || ! kill -0 $!; do sleep 0.1; done
         kill -9 $! || true; wait $! || true; cat $log"
    )
}

#[test]
fn etcds_messages_are_known() {
    let lab = Lab::default();
    let host = lab.boot("alpha", 11);
    let pair = "--name a --initial-cluster a=http://localhost:2380,b=http://localhost:3380";
    for (script, id) in [
        (
            "etcd --listen-peer-urls http://alpha:2380".to_owned(),
            "etcd.listens-on-a-name",
        ),
        ("ETCD_NAME=a etcd --name a".to_owned(), "etcd.set-twice"),
        (
            "etcd --name a --initial-cluster b=http://localhost:2380".to_owned(),
            "etcd.initial-cluster",
        ),
        (
            "setpriv --reuid 99 etcd --data-dir /root".to_owned(),
            "etcd.data-access",
        ),
        (etcd_until("prober detected", pair), "etcd.peer-down"),
        (etcd_until("new election", pair), "etcd.elections"),
    ] {
        host.logs(&script, &[id]);
    }

    host.sh("systemd-run -u one etcd --data-dir /srv/one --name one --initial-cluster one=http://localhost:2380 --quota-backend-bytes 100000");
    host.wait_until("etcdctl put a b");
    let other = "--name two --listen-client-urls http://localhost:3379 --advertise-client-urls http://localhost:3379 \
                 --listen-peer-urls http://localhost:3380 --initial-advertise-peer-urls http://localhost:3380 \
                 --initial-cluster one=http://localhost:2380,two=http://localhost:3380";
    for (script, id) in [
        ("etcd".to_owned(), "join.port-taken"),
        (etcd_until("mismatch", other), "etcd.other-cluster"),
        (
            etcd_until("validating", &format!("{other} --initial-cluster-state existing")),
            "etcd.peer-url",
        ),
        (
            "for n in 4 5; do etcdctl member add l$n --learner --peer-urls http://localhost:${n}380; done".to_owned(),
            "etcd.learner",
        ),
        (
            "while etcdctl put a $(seq -s, 9999); do :; done".to_owned(),
            "etcd.no-space",
        ),
    ] {
        host.logs(&script, &[id]);
    }
}

#[test]
fn kubeadms_and_the_kubelets_messages_are_known() {
    let lab = Lab::default();
    let host = lab.boot("w1", 21);
    host.sh(
        "hostname w1; systemctl stop containerd; mkdir -p /etc/kubernetes; touch /etc/kubernetes/kubelet.conf
             systemd-run busybox httpd -f -p 10250",
    );
    host.wait_until("ss -ltn | grep 10250");
    let preflight = "kubeadm join phase preflight 10.77.0.21:6443 --token abcdef.0123456789abcdef --discovery-token-unsafe-skip-ca-verification";
    let ids = [
        "kernel.no-forwarding",
        "join.port-taken",
        "join.leftovers",
        "runtime.no-cri",
        "identity.unresolved",
        "network.proxy",
    ];
    host.logs(&format!("HTTPS_PROXY=http://10.77.0.21:1 {preflight}"), &ids);
    host.logs(
        "kubelet --config /var/lib/kubelet/config.yaml --max-pods 9",
        &["join.not-yet", "kubelet.deprecated-flag"],
    );
    host.logs(
        "kubectl --server https://10.77.0.21:6443 --token x get nodes",
        &["cluster.api-down"],
    );
    host.logs(
        "kubectl --server https://10.77.0.99:6443 --token x get --raw /",
        &["firewall.blocked"],
    );
    host.sh("systemctl start containerd");
    host.logs(
        "kubeadm config images pull --kubernetes-version 1.34.3",
        &["runtime.pull"],
    );
    host.logs("journalctl -u containerd", &["cni.not-installed"]);
}

#[test]
fn on_a_node_the_journal_is_read_and_the_check_is_run() {
    let lab = Lab::default();
    let host = lab.boot("alpha", 11);
    lab.write(
        "etcd.service",
        "[Service]\nEnvironment=ETCD_NAME=a\nExecStart=etcd --name a\n[Install]\nWantedBy=multi-user.target\n",
    );
    host.sh("cp /lab/share/etcd.service /etc/systemd/system/; systemctl daemon-reload; systemctl enable --now etcd");
    host.wait_until("journalctl -u etcd | grep shadowed");
    host.agent("diagnose")
        .exits(1)
        .says("CONFIRMED etcd.set-twice")
        .says("/etc/systemd/system/etcd.service:2");
    host.sh("sed -i /Environment/d /etc/systemd/system/etcd.service; systemctl daemon-reload");
    host.run(": | joinwright-agent diagnose").says("NOT NOW etcd.set-twice");
    host.sh(
        "mkdir -p /var/log/pods/kube-system_etcd-alpha_1/etcd; cd /var/log/pods/*/etcd
         echo $(date -Ins | tr , .) stderr F slow fdatasync >0.log; chmod 700 /var/log/pods",
    );
    host.agent("diagnose --since 1h --no-check")
        .exits(3)
        .says("etcd.slow-disk");
    host.run("setpriv --reuid 99 --regid 99 --clear-groups joinwright-agent diagnose --since 1h")
        .exits(3)
        .says("journal");
}

/// The limit is a tenth of the log.
#[cfg(feature = "full")]
#[test]
fn a_gigabyte_is_streamed() {
    let lab = Lab::default();
    let host = lab.boot("any", 11);
    let log =
        "{ head -c 500M /dev/zero | tr '\\0' x; yes \"$(seq -s ' ' 50) lost leader\" | head -n 3600000 || true; }";
    let found = host
        .run(&format!(
            "{log} | (ulimit -d 100000; joinwright-agent diagnose - --no-check -o json)"
        ))
        .exits(3)
        .json();
    assert_eq!(found["messages"][0]["count"], 3_600_000);
}
