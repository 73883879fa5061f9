//! The cluster that these tests share. Whichever test runs first builds it.

use std::ops::Deref;
use std::sync::{Condvar, LazyLock, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use joinwright_tests::{Host, KUBERNETES_VERSION, Lab, cluster_file, with_bootstrap_token};

/// A host's name and its number, which is the last byte of its address.
type HostId = (&'static str, u8);

/// The control planes' host numbers.
pub const CONTROL_PLANES: [u8; 3] = [11, 12, 13];
const JOINED_HOSTS: [HostId; 4] = [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21)];
/// The spares: workers that are in the cluster file but never join. A test borrows one, and may break it.
const SPARE_HOSTS: [HostId; 2] = [("s1", 31), ("s2", 32)];

/// The network of simulated hosts on which the cluster runs.
static LAB: LazyLock<Lab> = LazyLock::new(build_cluster);
/// A test that disturbs the cluster holds this for writing. The others hold it for reading.
static CLUSTER_LOCK: RwLock<()> = RwLock::new(());
/// The spares that no test is using.
static FREE_SPARES: LazyLock<Mutex<Vec<HostId>>> = LazyLock::new(|| Mutex::new(SPARE_HOSTS.into()));
/// Wakes a test that is waiting for a spare.
static SPARE_RETURNED: Condvar = Condvar::new();

/// Returns the text of the cluster file.
pub fn file() -> String {
    let mut nodes = Vec::new();
    for (name, number) in JOINED_HOSTS.into_iter().chain(SPARE_HOSTS) {
        let roles = if CONTROL_PLANES.contains(&number) {
            "roles: control-plane"
        } else {
            "roles: worker"
        };
        nodes.push((name, number, roles));
    }
    with_bootstrap_token(&cluster_file(&nodes))
}

/// Boots the hosts, and builds the cluster by running kubeadm on the rendered configs.
fn build_cluster() -> Lab {
    let lab = Lab::default();
    generate_secrets_with_kubeadm(&lab);
    lab.render(&file());

    let admin = lab.boot_load_balancer(&CONTROL_PLANES);
    let nodes = JOINED_HOSTS.map(|(name, number)| lab.boot(name, number));
    for (name, number) in SPARE_HOSTS {
        lab.boot(name, number);
    }

    // `--skip peer` leaves out the checks that need the other nodes' agents, since no agent runs as a service here.
    for node in &nodes {
        assert!(node.apply().changed, "apply changed nothing on {}", node.name);
        if node.name == "cp1" {
            node.kubeadm_init("--skip peer");
        } else {
            node.kubeadm_join("--skip peer");
        }
    }
    admin.set_up_pod_network(&nodes.each_ref());
    lab
}

/// Has kubeadm write the CAs and the service account key to the secrets folder, so that `render` uses those.
fn generate_secrets_with_kubeadm(lab: &Lab) {
    let kubeadm = Lab::program(&format!("kubernetes/{KUBERNETES_VERSION}/kubeadm"));
    let secrets = lab.share().join("secrets/lab").display().to_string();
    for phase in ["ca", "front-proxy-ca", "etcd-ca", "sa"] {
        let mut arguments = vec!["init", "phase", "certs", phase, "--cert-dir", &secrets];
        // The phase `sa`, which makes the service account key, has no such flag.
        if phase != "sa" {
            arguments.extend(["--kubernetes-version", KUBERNETES_VERSION]);
        }
        lab.run(&kubeadm, &arguments).exits(0);
    }
}

/// A test's access to the cluster. It holds `CLUSTER_LOCK` until it is dropped.
pub struct Cluster<Guard> {
    pub lab: &'static Lab,
    /// The load balancer's host, which has a working kubectl.
    pub admin: Host<'static>,
    pub cp1: Host<'static>,
    pub w1: Host<'static>,
    _guard: Guard,
}

/// Returns the cluster for a test that does not disturb it, and so can run beside others.
pub fn shared() -> Cluster<RwLockReadGuard<'static, ()>> {
    Cluster::new(CLUSTER_LOCK.read().unwrap_or_else(PoisonError::into_inner))
}

/// Waits until no other test uses the cluster, and returns it.
pub fn exclusive() -> Cluster<RwLockWriteGuard<'static, ()>> {
    Cluster::new(CLUSTER_LOCK.write().unwrap_or_else(PoisonError::into_inner))
}

impl<Guard> Cluster<Guard> {
    fn new(guard: Guard) -> Self {
        Self {
            lab: &LAB,
            admin: LAB.host("lb", 10),
            cp1: LAB.host("cp1", 11),
            w1: LAB.host("w1", 21),
            _guard: guard,
        }
    }

    /// Waits until a spare worker is free, and takes it.
    pub fn spare(&self) -> Spare {
        let mut free_spares = SPARE_RETURNED
            .wait_while(FREE_SPARES.lock().unwrap(), |spares| spares.is_empty())
            .unwrap();
        let (name, number) = free_spares.pop().unwrap();
        Spare {
            host: self.lab.host(name, number),
            id: (name, number),
        }
    }
}

/// A newly installed worker that is in the cluster file and has not joined. Dropping it reinstalls the host.
pub struct Spare {
    host: Host<'static>,
    id: HostId,
}

impl Deref for Spare {
    type Target = Host<'static>;

    fn deref(&self) -> &Host<'static> {
        &self.host
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.host.reinstall();
        FREE_SPARES.lock().unwrap().push(self.id);
        SPARE_RETURNED.notify_one();
    }
}
