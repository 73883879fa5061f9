//! Tests `check` and `apply` against one real fault at a time, on a worker that is about to join.
//!
//! The *gallery* is the list of faults in faults.rs. Each of its rows becomes one test.

use joinwright_model::report::Status::{self, Fail, Warn};
use joinwright_tests::{Host, MACHINE_DEPENDENT_CHECKS};

use crate::cluster;

/// What `apply` does about a fault.
enum ApplyEffect {
    /// It fixes the fault, and the fix survives a reboot.
    Fixes,
    /// It changes nothing, so the administrator has to follow the check's advice.
    ChangesNothing,
}
use ApplyEffect::{ChangesNothing, Fixes};

/// Runs `fault_script` on a healthy worker that has not joined, and asserts what `check` and `apply` then do.
///
/// Exactly the checks in `check_ids` must report a problem. The first must have `status`, and contain all of `texts`.
fn test_fault(fault_script: &str, check_ids: &[&str], status: Status, texts: &[&str], effect: ApplyEffect) {
    let cluster = cluster::shared();
    // A spare is a newly installed worker that has not joined.
    let host = cluster.spare();
    host.apply();

    host.inject_fault(fault_script, &cluster.cp1);
    host.check("--skip peer")
        .assert_finding(check_ids[0], status, texts)
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_only_problems(check_ids);

    let state_before = host.dump_state();
    match effect {
        Fixes => {
            assert!(host.apply().changed, "apply changed nothing");
            assert_checks_pass(&host);

            host.reboot();
            assert_checks_pass(&host);
            assert!(!host.apply().changed, "apply had more to change after the reboot");
        }
        ChangesNothing => {
            assert!(!host.apply().changed, "apply changed something");
            assert_eq!(host.dump_state(), state_before);
        }
    }
}

#[track_caller]
fn assert_checks_pass(host: &Host<'_>) {
    host.check("--skip peer")
        .allowing(MACHINE_DEPENDENT_CHECKS)
        .assert_clean();
}

/// Turns each row of faults.rs into a test.
macro_rules! gallery {
    ($($name:ident: $script:literal => $status:ident $check_ids:tt $texts:tt $effect:ident;)+) => {$(
        #[test]
        fn $name() {
            test_fault($script, &$check_ids, $status, &$texts, $effect);
        }
    )+};
}

#[test]
fn a_healthy_host_passes_the_checks_and_kubeadms_preflight() {
    let cluster = cluster::shared();
    let host = cluster.spare();
    host.apply();
    assert_checks_pass(&host);

    // kubeadm's preflight would pull these images, and the test hosts have no registry.
    host.sh(
        "for image in pause kube-proxy; do ctr -n k8s.io images import /lab/images/$image.tar; done
         kubeadm join phase preflight --config /etc/kubernetes/kubeadm.yaml",
    );

    host.reboot();
    assert_checks_pass(&host);
}

include!("faults.rs");
