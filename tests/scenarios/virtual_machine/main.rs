//! Tests the agent on a virtual machine, for what needs a kernel of the host's own: swap, modules, cgroup v2, security
//! modules, a real boot, and a power cut that loses the page cache.

mod cluster;
mod host;
mod power_cuts;
mod soak;

use joinwright_tests::five_nodes::{STACKED, WORKER, boot_with_images};
use joinwright_tests::{Host, KUBERNETES_VERSION, Lab, cluster_file};

/// The checks that may warn on the virtual machine. The lab has no time server, and the guest's clock is set only
/// at boot, from a hardware clock that counts whole seconds.
const ALLOWED_WARNINGS: &[&str] = &["host.clock", "peer.clock"];

/// Returns a cluster file with the control plane cp1 at 10.77.0.11, and the worker w1 at 10.77.0.21.
fn two_node_cluster_file() -> String {
    cluster_file(&[("cp1", 11, STACKED), ("w1", 21, WORKER)])
}

/// A running cluster, whose worker is the virtual machine.
struct Cluster<'a> {
    /// The load balancer's host, which has kubectl.
    admin: Host<'a>,
    cp1: Host<'a>,
    w1: Host<'a>,
}

impl<'a> Cluster<'a> {
    /// Runs `bootstrap` on both nodes, and sets up the pod network.
    fn bootstrap(lab: &'a Lab) -> Self {
        let w1 = lab.boot_virtual_machine("w1", 21, "");
        assert_is_stock_host(&w1);
        // The host has only the images that kubeadm lists and that `verify` runs. The CNI's programs are where every
        // CNI puts them.
        let images = w1.sh("ctr -n k8s.io images list -q | grep -v sha256: | xargs");
        assert_eq!(
            images.replace("registry.k8s.io/", ""),
            format!(
                "coredns/coredns:v1.12.1 e2e-test-images/busybox:1.36.1-1 kube-proxy:v{KUBERNETES_VERSION} pause:3.10.1"
            )
        );
        w1.sh("mkdir -p /opt/cni/bin; mv /usr/lib/cni/* /opt/cni/bin/");

        let admin = lab.boot_load_balancer(&[11]);
        let cp1 = boot_with_images(lab, "cp1", 11);
        cp1.bootstrap("").exits(0);
        w1.bootstrap("").exits(0);
        admin.set_up_pod_network(&[&cp1, &w1]);
        Self { admin, cp1, w1 }
    }

    /// Reboots the worker, and restores the tunnel as a CNI's pod would.
    fn reboot_worker(&self) {
        self.w1.shut_down_and_boot();
        self.admin.set_up_pod_network(&[&self.cp1, &self.w1]);
    }

    /// Asserts that a pod on the worker serves one on the control plane, and that the worker's checks are clean.
    #[track_caller]
    fn assert_works(&self) {
        self.admin.assert_pods_talk(&self.cp1, &self.w1);
        self.w1.check_when_settled().allowing(ALLOWED_WARNINGS).assert_clean();
    }
}

/// Asserts that the host is what these tests take it for, and that it is not yet fit to be a node.
#[track_caller]
fn assert_is_stock_host(host: &Host<'_>) {
    assert_eq!(host.sh("stat -fc %T /sys/fs/cgroup"), "cgroup2fs");
    host.sh("containerd --version | grep -E ' v?2[.]'");
    let state = KernelState::read(host);
    assert_eq!(state.swap_areas, "/dev/vdb /dev/zram0");
    assert!(!state.has_br_netfilter && !state.forwards, "{state:?}");
}

/// What the running kernel says about the settings that `apply` changes.
#[derive(Debug, PartialEq)]
struct KernelState {
    swap_areas: String,
    has_br_netfilter: bool,
    forwards: bool,
}

impl KernelState {
    const OF_A_NODE: Self = Self {
        swap_areas: String::new(),
        has_br_netfilter: true,
        forwards: true,
    };

    fn read(host: &Host<'_>) -> Self {
        Self {
            swap_areas: host.sh("swapon --show=NAME --noheadings | sort | xargs"),
            has_br_netfilter: host
                .sh("cat /proc/modules")
                .lines()
                .any(|line| line.starts_with("br_netfilter ")),
            forwards: host.sh("cat /proc/sys/net/ipv4/ip_forward") == "1",
        }
    }
}
