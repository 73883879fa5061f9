//! Sets up the cluster that these tests share. Only one test uses it at a time, and must leave it working.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use joinwright_tests::five_nodes::{
    FIVE_NODES, STACKED, apply_and_wait_for_service, assert_cluster_works, boot_five_nodes, five_node_cluster_file,
};
use joinwright_tests::{Host, Lab, in_parallel};

/// A host's number is the last octet of its address.
const LOAD_BALANCER_NUMBER: u8 = 10;
const CONTROL_PLANE_NUMBERS: [u8; 3] = [11, 12, 13];

/// Held by the test that is using the cluster.
static CLUSTER_LOCK: Mutex<()> = Mutex::new(());

/// The network of simulated hosts that runs the cluster. The first test to need it sets it up, by running `bootstrap`
/// on all five hosts at the same time.
static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::with_cluster_file(&original_file());
    let admin = lab.boot_load_balancer(&CONTROL_PLANE_NUMBERS);
    let hosts = boot_five_nodes(&lab);
    in_parallel(&hosts, |host| {
        let no_extra_arguments = "";
        host.bootstrap(no_extra_arguments)
            .exits(0)
            .prints(" has joined.")
            .prints("with the pod subnet 10.244.0.0/16");
    });
    assert_cluster_works(&admin, &hosts);
    lab
});

/// Returns the cluster file with which the cluster is set up.
pub fn original_file() -> String {
    let no_extra_nodes = [];
    five_node_cluster_file(STACKED, &no_extra_nodes)
}

/// One test's exclusive use of the cluster.
pub struct Cluster {
    pub lab: &'static Lab,
    /// The load balancer, which also has kubectl.
    pub admin: Host<'static>,
    /// cp1, cp2, cp3, w1 and w2.
    pub hosts: [Host<'static>; 5],
    _guard: MutexGuard<'static, ()>,
}

impl Cluster {
    /// Waits until no other test is using the cluster, and returns it.
    pub fn lock() -> Self {
        let guard = CLUSTER_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        Self {
            lab: &LAB,
            admin: LAB.host("lb", LOAD_BALANCER_NUMBER),
            hosts: FIVE_NODES.map(|(name, number)| LAB.host(name, number)),
            _guard: guard,
        }
    }

    /// Renders a cluster file, applies the new bundles on the five hosts, and waits until the agents load them.
    pub fn render_and_apply(&self, cluster_file: &str) {
        self.lab.render(cluster_file);
        in_parallel(&self.hosts, apply_and_wait_for_service);
    }
}
