//! The `bootstrap` procedure, which sets up a host from its bundle and joins it to the cluster.
//!
//! Each stage starts by reading the host's state, so a run can be interrupted at any point and the next one resumes.

/// Applies the manifests of the CNI plugin and of `addons`.
pub mod addons;
/// Brings a joined node into a cluster that was restored on another host.
mod after_restore;
/// The state that the stages of one run share.
mod context;
/// Watches for a component that crashes while kubeadm runs.
mod crash_watch;
/// Enrols this host, if the bundle is a pool's.
mod enrol;
/// Starts this host's etcd member, if it runs under systemd.
mod etcd;
/// Runs the checks that must pass before a stage goes on.
mod gate;
/// Runs `kubeadm init`.
mod init;
/// Makes sure that no cluster exists before a new one is initialised.
mod init_guard;
/// Runs `kubeadm join`, and recovers from an unfinished one.
pub mod join;
/// Runs the kubeadm program, and follows its output.
pub mod kubeadm;
/// Protects kubeadm's files against a power cut.
pub mod kubeadm_files;
/// Labels the Node.
mod labels;
/// Tries out a sandbox, the CNI programs and the kubelet's config before kubeadm runs.
mod rehearsal;
/// Brings the cluster back from a snapshot, for `--restore`.
mod restore;
/// Starts a control plane on the data of a restored etcd.
mod restored_control_plane;
/// The result of a run, as it is printed and stored.
mod result;
/// Installs and starts the agent's systemd service.
pub mod service;
/// Runs the stages in order, or lists what they would change.
mod stages;

pub use context::{Bootstrap, Options};
pub use result::BootstrapResult;
pub use stages::{dry_run, install_bundle, plan_installing_bundle, run};
