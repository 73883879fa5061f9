//! The fault gallery: one real fault at a time on a worker that is about to join.

use joinwright_model::report::Status::{self, Fail, Warn};
use joinwright_tests::MACHINE;

use crate::formation;

/// What `apply` does about a fault.
enum Apply {
    Mends,
    /// The host stays as it is, and the finding too.
    Advises,
}
use Apply::{Advises, Mends};

/// The first id is the check that names the cause; any other may report as well, and no further one.
fn exhibit(fault: &str, ids: &[&str], status: Status, cause: &[&str], apply: Apply) {
    let cluster = formation::shared();
    let host = cluster.spare();
    host.apply();
    host.suffer(fault, &cluster.cp1);
    host.check("--skip peer")
        .finds(ids[0], status, cause)
        .allowing(MACHINE)
        .only(ids);
    let before = host.state();
    match apply {
        Mends => {
            assert!(host.apply());
            host.check("--skip peer").allowing(MACHINE).is_clean();
            host.reboot();
            host.check("--skip peer").allowing(MACHINE).is_clean();
            assert!(!host.apply());
        }
        Advises => {
            assert!(!host.apply());
            assert_eq!(host.state(), before);
        }
    }
}

macro_rules! gallery {
    ($($name:ident: $fault:literal => $status:ident $ids:tt $cause:tt $apply:ident;)+) => {$(
        #[test]
        fn $name() {
            exhibit($fault, &$ids, $status, &$cause, $apply);
        }
    )+};
}

#[test]
fn a_healthy_host_is_clean_and_kubeadm_agrees() {
    let cluster = formation::shared();
    let host = cluster.spare();
    host.apply();
    host.check("--skip peer").allowing(MACHINE).is_clean();
    host.sh(
        "for image in pause kube-proxy; do ctr -n k8s.io images import /lab/images/$image.tar; done
             kubeadm join phase preflight --config /etc/kubernetes/kubeadm.yaml",
    );
    host.reboot();
    host.check("--skip peer").allowing(MACHINE).is_clean();
}

include!("faults.rs");
