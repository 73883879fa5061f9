//! Tests `joinwright-agent diagnose` on the errors that the real programs print.
//!
//! `diagnose` finds known error messages in a log, and gives each an id such as `etcd.set-twice`. It exits with 1 if a
//! check of the host fails, and with 3 if a cause is only likely.
//!
//! `lab.boot(name, n)` starts a test host at 10.77.0.n.
//!
//! Errors that need a cluster are tested in kubeadm_cluster.rs, etcd_member.rs and ../stacked/incidents.rs.

use joinwright_tests::{Host, Lab};

/// Returns a script that runs etcd until it logs `text` or exits, and then prints the log.
///
/// Each run has its own log, because an earlier one may contain the same text. The script waits for etcd to exit,
/// because the next run needs its ports.
fn etcd_until_it_logs(text: &str, flags: &str) -> String {
    format!(
        "log=$(mktemp)
         etcd --data-dir $(mktemp -d) {flags} >>$log 2>&1 &
         until grep -q '{text}' $log || ! kill -0 $!; do sleep 0.1; done
         kill -9 $! || true
         wait $! || true
         cat $log"
    )
}

#[test]
fn etcds_errors_are_recognised() {
    let lab = Lab::default();
    let host = lab.boot("alpha", 11);
    assert_startup_errors_are_recognised(&host);
    assert_errors_with_a_running_member_are_recognised(&host);
}

fn assert_startup_errors_are_recognised(host: &Host<'_>) {
    host.assert_diagnosed("etcd --listen-peer-urls http://alpha:2380", &["etcd.listens-on-a-name"]);
    host.assert_diagnosed("ETCD_NAME=a etcd --name a", &["etcd.set-twice"]);
    host.assert_diagnosed(
        "etcd --name a --initial-cluster b=http://localhost:2380",
        &["etcd.initial-cluster"],
    );
    // The unprivileged user 99 cannot write to /root.
    host.assert_diagnosed("setpriv --reuid 99 etcd --data-dir /root", &["etcd.data-access"]);

    // The member b never starts.
    let one_of_two = "--name a --initial-cluster a=http://localhost:2380,b=http://localhost:3380";
    host.assert_diagnosed(&etcd_until_it_logs("prober detected", one_of_two), &["etcd.peer-down"]);
    host.assert_diagnosed(&etcd_until_it_logs("new election", one_of_two), &["etcd.elections"]);
}

fn assert_errors_with_a_running_member_are_recognised(host: &Host<'_>) {
    host.sh(
        "systemd-run -u one etcd --data-dir /srv/one --name one --initial-cluster one=http://localhost:2380 \
           --quota-backend-bytes 100000",
    );
    host.wait_until("etcdctl put a b");
    // The running member holds the default ports.
    host.assert_diagnosed("etcd", &["join.port-taken"]);

    // A second member tries to join, although nobody has added it to the cluster.
    let second_member = "--name two \
                         --listen-client-urls http://localhost:3379 --advertise-client-urls http://localhost:3379 \
                         --listen-peer-urls http://localhost:3380 --initial-advertise-peer-urls http://localhost:3380 \
                         --initial-cluster one=http://localhost:2380,two=http://localhost:3380";
    host.assert_diagnosed(&etcd_until_it_logs("mismatch", second_member), &["etcd.other-cluster"]);
    let as_existing = format!("{second_member} --initial-cluster-state existing");
    host.assert_diagnosed(&etcd_until_it_logs("validating", &as_existing), &["etcd.peer-url"]);

    // etcd allows only one learner.
    host.assert_diagnosed(
        "for n in 4 5; do etcdctl member add l$n --learner --peer-urls http://localhost:${n}380; done",
        &["etcd.learner"],
    );

    // Write until the member's small quota is used up.
    host.assert_diagnosed("while etcdctl put a $(seq -s, 9999); do :; done", &["etcd.no-space"]);
}

#[test]
fn errors_of_kubeadm_the_kubelet_and_kubectl_are_recognised() {
    let lab = Lab::default();
    let host = lab.boot("w1", 21);

    // Give the host several faults at once, which kubeadm's preflight then reports together.
    host.sh("hostname w1
             systemctl stop containerd
             mkdir -p /etc/kubernetes
             touch /etc/kubernetes/kubelet.conf
             systemd-run busybox httpd -f -p 10250");
    host.wait_until("ss -ltn | grep 10250");
    host.assert_diagnosed(
        "HTTPS_PROXY=http://10.77.0.21:1 kubeadm join phase preflight 10.77.0.21:6443 \
           --token abcdef.0123456789abcdef --discovery-token-unsafe-skip-ca-verification",
        &[
            "kernel.no-forwarding",
            "join.port-taken",
            "join.leftovers",
            "runtime.no-cri",
            "identity.unresolved",
            "network.proxy",
        ],
    );

    host.assert_diagnosed(
        "kubelet --config /var/lib/kubelet/config.yaml --max-pods 9",
        &["join.not-yet", "kubelet.deprecated-flag"],
    );

    // The first address is this host, where no API server listens. No host in the lab has the second.
    host.assert_diagnosed(
        "kubectl --server https://10.77.0.21:6443 --token x get nodes",
        &["cluster.api-down"],
    );
    host.assert_diagnosed(
        "kubectl --server https://10.77.0.99:6443 --token x get --raw /",
        &["firewall.blocked"],
    );

    // The lab has no image registry, and this host has no CNI config.
    host.sh("systemctl start containerd");
    host.assert_diagnosed(
        "kubeadm config images pull --kubernetes-version 1.34.3",
        &["runtime.pull"],
    );
    host.assert_diagnosed("journalctl -u containerd", &["cni.not-installed"]);
}

#[test]
fn without_a_file_the_hosts_logs_are_read_and_a_check_confirms_the_error() {
    let lab = Lab::default();
    let host = lab.boot("alpha", 11);

    // The unit sets etcd's name twice. `diagnose` finds the error in the journal, and a check names the line.
    lab.write(
        "etcd.service",
        "[Service]\nEnvironment=ETCD_NAME=a\nExecStart=etcd --name a\n[Install]\nWantedBy=multi-user.target\n",
    );
    host.sh("cp /lab/share/etcd.service /etc/systemd/system/
             systemctl daemon-reload
             systemctl enable --now etcd");
    host.wait_until("journalctl -u etcd | grep shadowed");
    host.agent("diagnose")
        .exits(1)
        .prints("CONFIRMED etcd.set-twice")
        .prints("/etc/systemd/system/etcd.service:2");

    // Once the unit is fixed, the journal still has the error, but the check no longer confirms it.
    host.sh("sed -i /Environment/d /etc/systemd/system/etcd.service
             systemctl daemon-reload");
    // An empty pipe on standard input must not keep `diagnose` from reading the journal.
    host.run(": | joinwright-agent diagnose")
        .prints("NOT NOW etcd.set-twice");

    // The logs of static pods are read too. Write a line in the runtime's format, where only root can read it.
    host.sh("mkdir -p /var/log/pods/kube-system_etcd-alpha_1/etcd
             cd /var/log/pods/*/etcd
             echo $(date -Ins | tr , .) stderr F slow fdatasync >0.log
             chmod 700 /var/log/pods");
    host.agent("diagnose --since 1h --no-check")
        .exits(3)
        .prints("etcd.slow-disk");

    // Another user can read neither the journal nor the pods' logs. The output must mention the journal.
    host.run("setpriv --reuid 99 --regid 99 --clear-groups joinwright-agent diagnose --since 1h")
        .exits(3)
        .prints("journal");
}

#[cfg(feature = "full")]
#[test]
fn a_gigabyte_of_log_is_read_with_a_tenth_as_much_memory() {
    let lab = Lab::default();
    let host = lab.boot("any", 11);

    // Half of the log is one long line. The other half is 3.6 million lines with a known error.
    let print_long_line = r"head -c 500M /dev/zero | tr '\0' x";
    let print_errors = r#"yes "$(seq -s ' ' 50) lost leader" | head -n 3600000 || true"#;
    // `ulimit -d` counts KiB, so the limit is about 100 MB.
    let diagnose_with_memory_limit = "ulimit -d 100000; joinwright-agent diagnose - --no-check -o json";
    let script = format!("{{ {print_long_line}; {print_errors}; }} | ({diagnose_with_memory_limit})");

    let diagnosis = host.run(&script).exits(3).json();
    assert_eq!(diagnosis["messages"][0]["count"], 3_600_000);
}
