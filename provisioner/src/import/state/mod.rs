//! What `import` has found in its input so far: values for the cluster file, hosts, and etcd's members and clients.

/// The values that the files give for each key, and how one of them is chosen.
mod candidates;
/// The names and addresses in copies of `/etc/hosts`.
mod etc_hosts;
/// etcd's members and clients.
mod etcd;
/// The hosts, and how a name, an address or a folder is matched to one.
mod hosts;
/// The keys under which values are recorded.
pub mod keys;
/// Detects placeholders and secrets, which must not go into the cluster file.
mod unusable_values;

pub use candidates::{Candidate, Candidates};
pub use etcd::{DEFAULT_ETCD_MINOR, EtcdClient, EtcdLauncher, EtcdMember};
pub use hosts::{Guess, Host, HostIndex, Hosts};
pub use unusable_values::is_placeholder;

use super::findings::Findings;

/// Everything that has been read from the input files so far.
#[derive(Default)]
pub struct ImportState {
    /// The values for the keys of the cluster file that are not under `nodes`.
    pub cluster: Candidates,
    pub hosts: Hosts,
    pub etcd_members: Vec<EtcdMember>,
    pub etcd_clients: Vec<EtcdClient>,
    pub findings: Findings,
}
