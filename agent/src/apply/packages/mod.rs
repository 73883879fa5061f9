//! Installs containerd, Kubernetes, etcd and keepalived on a bare host, for `bootstrap`.
//!
//! On a joined node, it only adds what a new virtual address needs, and upgrades what `converge` asks for.

/// Advice for the failures whose cause apt's and dnf's own words do not make clear.
mod advice;
/// Debian and Ubuntu.
mod apt;
/// The RHEL family and Fedora.
mod dnf;
/// Stops etcd's package from starting etcd.
mod etcd_start_blocker;
/// Finds the host's package manager, and the programs that the host lacks.
mod host_state;
/// The record of an installation that has begun and not finished.
mod in_progress;
/// Plans and performs an installation.
mod installation;
/// The interface that apt and dnf implement.
mod manager;
/// The programs that a node needs, and the choice of packages for them.
mod requirements;
/// Runs a package manager's commands, and retries them.
mod runner;
/// Adds the repositories, and chooses the packages from them.
mod selection;
/// Upgrades Kubernetes' and etcd's packages on a joined node.
mod upgrade;

pub use host_state::read_version;
pub use in_progress::{ABANDON_INSTALLATION_DESCRIPTION, abandon_unfinished_installation, has_unfinished_installation};
pub use installation::Installation;
pub use upgrade::PackageUpgrade;
