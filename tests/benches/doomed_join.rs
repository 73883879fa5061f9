//! Measures how long a user waits for the cause when a host has a fault that `bootstrap` cannot fix. It compares
//! `joinwright-agent bootstrap` with kubeadm.

use joinwright_model::report::Status;
use joinwright_tests::five_nodes::{STACKED, boot_with_images};
use joinwright_tests::{Host, Lab, cluster_file};

use crate::cluster::{Cluster, KUBEADM_INIT, KUBEADM_JOIN};
use crate::cost::{median, parse_numbers};
use crate::faults::{ApplyEffect, GALLERY};

/// When a command is stopped. kubeadm itself gives up after four or five minutes.
const TIME_LIMIT_SECONDS: u32 = 45;

/// The exit code of `timeout` when the time has run out.
const TIMED_OUT: f64 = 124.0;

/// Faults from public bug reports, each with its name, its script and a text that names its cause.
const REPORTED_FAULTS: [(&str, &str, &str); 6] = [
    (
        "kubelet_has_a_removed_flag",
        "put /etc/default/kubelet KUBELET_EXTRA_ARGS=--container-runtime=remote",
        "unknown flag: --container-runtime",
    ),
    (
        "loopback_plugin_missing",
        "rm /usr/lib/cni/loopback",
        "loopback is not in",
    ),
    (
        "runc_does_not_run",
        r"put /usr/local/sbin/runc '#!/bin/sh\necho runc: undefined symbol: seccomp_notify_respond >&2; exit 127'
          chmod +x /usr/local/sbin/runc",
        "undefined symbol",
    ),
    (
        "cni_config_with_another_subnet",
        r#"put /etc/cni/net.d/00-crio.conf '{"cniVersion": "1.0.0", "name": "crio", "type": "bridge",
             "ipam": {"type": "host-local", "subnet": "10.85.0.0/16"}}'"#,
        "00-crio.conf",
    ),
    (
        "registry_mirrors_beside_config_path",
        r#"registry='plugins."io.containerd.grpc.v1.cri".registry'
           put $CONFIG "[$registry]\nconfig_path = '/a'\n[$registry.mirrors.b]\nendpoint = []"
           systemctl restart containerd"#,
        "`config_path`",
    ),
    (
        "pause_image_cannot_be_pulled",
        "sed -i 's#registry.k8s.io/pause#mirror.invalid/pause#' $CONFIG
         systemctl restart containerd",
        "mirror.invalid/pause",
    ),
];

/// How an attempt to join ended.
enum Ending {
    /// `bootstrap` printed the cause, or kubeadm exited with any error, after this many seconds.
    Reported(f64),
    /// The command ended without reporting the fault.
    NotReported,
    StillWaiting,
}

impl Ending {
    /// The time until the report, which is infinite if there was none.
    fn seconds(&self) -> f64 {
        match self {
            Self::Reported(seconds) => *seconds,
            Self::NotReported | Self::StillWaiting => f64::INFINITY,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Reported(seconds) => format!("{seconds:.1} s"),
            Self::NotReported => "ends without a report".to_owned(),
            Self::StillWaiting => format!("no report in {TIME_LIMIT_SECONDS} s"),
        }
    }
}

pub fn measure(cluster: &Cluster<'_>) {
    let gallery_faults = GALLERY
        .iter()
        .filter(|fault| fault.status == Status::Fail && fault.apply_effect == ApplyEffect::ChangesNothing)
        .map(|fault| (fault.name, fault.script, fault.texts[0]));

    println!("| Fault | `bootstrap` | kubeadm |");
    println!("|---|---|---|");
    let mut rows = Vec::new();
    for (name, script, cause) in gallery_faults.chain(REPORTED_FAULTS) {
        let broken_worker = || {
            let host = cluster.reinstall_spare();
            host.apply();
            host.inject_fault(script, &cluster.joined[0]);
            host
        };
        let by_bootstrap = run_bootstrap(broken_worker(), cause);
        let by_kubeadm = run_kubeadm(broken_worker(), KUBEADM_JOIN);
        rows.push(print_row(name, [by_bootstrap, by_kubeadm]));
    }
    rows.push(print_row("audit_policy_file_missing", init_with_missing_audit_policy()));

    for (column, label) in ["bootstrap", "kubeadm"].into_iter().enumerate() {
        let seconds = rows.iter().map(|row| row[column].seconds());
        let reported = seconds.clone().filter(|seconds| seconds.is_finite()).count();
        println!(
            "{label}: reports {reported} of {} faults, and the median over all is {:.1} s",
            rows.len(),
            median(seconds)
        );
    }
}

fn print_row(name: &str, row: [Ending; 2]) -> [Ending; 2] {
    let [by_bootstrap, by_kubeadm] = row.each_ref().map(Ending::describe);
    println!("| {} | {by_bootstrap} | {by_kubeadm} |", name.replace('_', " "));
    row
}

/// Starts a new cluster whose API server crashes, first with `bootstrap` and then with kubeadm.
fn init_with_missing_audit_policy() -> [Ending; 2] {
    let path = "/etc/kubernetes/pki/audit.yaml";
    let settings = format!("clusterConfiguration: {{apiServer: {{extraArgs: {{audit-policy-file: {path}}}}}, ");
    let file = cluster_file(&[("cp1", 11, STACKED)]).replace("clusterConfiguration: {", &settings);
    let lab = Lab::with_cluster_file(&file);
    lab.boot_load_balancer(&[11]);

    let new_control_plane = || {
        let host = boot_with_images(&lab, "cp1", 11);
        host.apply();
        host
    };
    [
        run_bootstrap(&new_control_plane(), &format!("open {path}")),
        run_kubeadm(&new_control_plane(), KUBEADM_INIT),
    ]
}

/// Runs `bootstrap` until it prints `cause`.
fn run_bootstrap(host: &Host<'_>, cause: &str) -> Ending {
    host.lab.write("cause", cause);
    let bootstrap = format!("joinwright-agent bootstrap {}", host.bundle());
    let output = host.sh(&format!(
        "start=$EPOCHREALTIME
         exec 3< <(exec timeout {TIME_LIMIT_SECONDS} {bootstrap} 2>&1)
         grep -qFf /lab/share/cause <&3 && found=1 || found=0
         echo $start $EPOCHREALTIME $found
         kill $! 2>/dev/null || true"
    ));
    match parse_numbers(&output) {
        [start, end, 1.0] => Ending::Reported(end - start),
        [start, end, _] if end - start < f64::from(TIME_LIMIT_SECONDS) => Ending::NotReported,
        _ => Ending::StillWaiting,
    }
}

/// Runs a kubeadm command until it exits. Any error counts as a report, whether or not it names the cause.
fn run_kubeadm(host: &Host<'_>, command: &str) -> Ending {
    let output = host.sh(&format!(
        "start=$EPOCHREALTIME
         timeout {TIME_LIMIT_SECONDS} {command} >&2 && code=0 || code=$?
         echo $start $EPOCHREALTIME $code"
    ));
    match parse_numbers(&output) {
        [_, _, 0.0] => Ending::NotReported,
        [_, _, TIMED_OUT] => Ending::StillWaiting,
        [start, end, _] => Ending::Reported(end - start),
    }
}
