//! Sets up the cluster that these tests share. They use it one at a time, and each must leave it working.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use joinwright_tests::five_nodes::{NAMES, STACKED, apply, assert_formed, boot, file};
use joinwright_tests::{Host, Lab, at_once};

/// Held by the test that is using the cluster.
static CLUSTER_LOCK: Mutex<()> = Mutex::new(());

/// The cluster, which the first test to need it sets up. All five hosts run `bootstrap` at the same time.
static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::rendering(&original_file());
    let admin = lab.balancer(&[11, 12, 13]);
    let hosts = boot(&lab);
    at_once(&hosts, |host| {
        host.bootstrap("")
            .exits(0)
            .says(" has joined.")
            .says("with the pod subnet 10.244.0.0/16");
    });
    assert_formed(&admin, &hosts);
    lab
});

/// Returns the cluster file with which the cluster is set up.
pub fn original_file() -> String {
    file(STACKED, &[])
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
            admin: LAB.host("lb", 10),
            hosts: NAMES.map(|(name, number)| LAB.host(name, number)),
            _guard: guard,
        }
    }

    /// Renders a cluster file, and applies the new bundles on the five hosts.
    pub fn render_and_apply(&self, cluster_file: &str) {
        self.lab.render(cluster_file);
        at_once(&self.hosts, apply);
    }
}
