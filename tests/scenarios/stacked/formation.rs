//! The cluster that these tests share. It is formed once, by whichever test comes first.

use std::ops::Deref;
use std::sync::{Condvar, LazyLock, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use joinwright_tests::{Host, KUBERNETES, Lab, cluster_file, with_token};

pub const CONTROL_PLANES: [u8; 3] = [11, 12, 13];
type Slot = (&'static str, u8);
const SPARES: [Slot; 2] = [("s1", 31), ("s2", 32)];

/// Tests that disturb the cluster take this alone.
static TURN: RwLock<()> = RwLock::new(());
static FREE_SPARES: LazyLock<(Mutex<Vec<Slot>>, Condvar)> =
    LazyLock::new(|| (Mutex::new(SPARES.into()), Condvar::new()));
static LAB: LazyLock<Lab> = LazyLock::new(form);

pub fn file() -> String {
    let (server, worker) = ("roles: control-plane", "roles: worker");
    let joined = [
        ("cp1", 11, server),
        ("cp2", 12, server),
        ("cp3", 13, server),
        ("w1", 21, worker),
    ];
    with_token(&cluster_file(
        &[&joined[..], &SPARES.map(|(name, number)| (name, number, worker))].concat(),
    ))
}

fn form() -> Lab {
    let lab = Lab::default();
    let secrets = lab.share().join("secrets/lab").display().to_string();
    for phase in ["ca", "front-proxy-ca", "etcd-ca", "sa"] {
        let version = ["--kubernetes-version", KUBERNETES];
        let version = if phase == "sa" { &[][..] } else { &version };
        let kubeadm = Lab::program(&format!("kubernetes/{KUBERNETES}/kubeadm"));
        lab.run(
            kubeadm,
            &[&["init", "phase", "certs", phase, "--cert-dir", &secrets], version].concat(),
        )
        .exits(0);
    }
    lab.render(&file());
    let admin = lab.balancer(&CONTROL_PLANES);
    let nodes = [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21)].map(|(name, number)| lab.boot(name, number));
    for (name, number) in SPARES {
        lab.boot(name, number);
    }
    for node in &nodes {
        assert!(node.apply());
        if node.name == "cp1" {
            node.found("--skip peer")
        } else {
            node.join("--skip peer")
        }
    }
    admin.connect_pods(&nodes.each_ref());
    lab
}

pub struct Cluster<Guard> {
    pub lab: &'static Lab,
    pub admin: Host<'static>,
    pub cp1: Host<'static>,
    pub w1: Host<'static>,
    _turn: Guard,
}

fn cluster<Guard>(turn: Guard) -> Cluster<Guard> {
    Cluster {
        lab: &LAB,
        admin: LAB.host("lb", 10),
        cp1: LAB.host("cp1", 11),
        w1: LAB.host("w1", 21),
        _turn: turn,
    }
}

pub fn shared() -> Cluster<RwLockReadGuard<'static, ()>> {
    cluster(TURN.read().unwrap_or_else(PoisonError::into_inner))
}

pub fn alone() -> Cluster<RwLockWriteGuard<'static, ()>> {
    cluster(TURN.write().unwrap_or_else(PoisonError::into_inner))
}

/// A newly installed worker that is in the plan and has not joined. It is installed again when dropped.
pub struct Spare(Host<'static>, Slot);

impl<Guard> Cluster<Guard> {
    pub fn spare(&self) -> Spare {
        let (free, returned) = &*FREE_SPARES;
        let slot = returned
            .wait_while(free.lock().unwrap(), |free| free.is_empty())
            .unwrap()
            .pop()
            .unwrap();
        Spare(self.lab.host(slot.0, slot.1), slot)
    }
}

impl Deref for Spare {
    type Target = Host<'static>;

    fn deref(&self) -> &Host<'static> {
        &self.0
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.0.reinstall();
        FREE_SPARES.0.lock().unwrap().push(self.1);
        FREE_SPARES.1.notify_one();
    }
}
