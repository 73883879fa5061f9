//! The cluster that these tests share, one at a time. Each leaves it whole.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use joinwright_tests::five_nodes::*;
use joinwright_tests::{Host, Lab, at_once};

static TURN: Mutex<()> = Mutex::new(());
static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::rendering(&file(STACKED, &[]));
    let (admin, hosts) = (lab.balancer(&[11, 12, 13]), boot(&lab));
    at_once(&hosts, |host| {
        drop(
            host.bootstrap("")
                .exits(0)
                .says(" has joined.")
                .says("with the pod subnet 10.244.0.0/16"),
        )
    });
    assert_formed(&admin, &hosts);
    lab
});

pub struct Cluster {
    pub lab: &'static Lab,
    pub admin: Host<'static>,
    pub hosts: [Host<'static>; 5],
    _turn: MutexGuard<'static, ()>,
}

pub fn cluster() -> Cluster {
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Cluster {
        lab: &LAB,
        admin: LAB.host("lb", 10),
        hosts: NAMES.map(|(name, number)| LAB.host(name, number)),
        _turn: turn,
    }
}

impl Cluster {
    /// Renders it, and applies it to the five.
    pub fn adopt(&self, file: &str) {
        self.lab.render(file);
        at_once(&self.hosts, apply);
    }
}
