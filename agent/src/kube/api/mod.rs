//! Requests that read from the API server.

/// The ConfigMaps in which kubeadm stores the cluster's configuration.
mod config_maps;
/// When the cluster and a Node were created.
mod creation_times;
/// The API server's version, clock and readiness.
mod health;
/// Nodes and their Leases.
pub mod nodes;
/// Lists of pods.
pub mod pods;
/// Getting one object, and listing objects page by page.
pub mod request;
/// The search for Services without endpoints.
pub mod services;

pub use config_maps::{CLUSTER_CONFIG, KUBE_PROXY_CONFIG, KUBELET_CONFIG_MAP, StoredConfig, get_kubelet_config};
pub use creation_times::{CreationTimes, get_creation_times};
pub use health::{ApiServerInfo, get_failed_readiness_checks, get_server_info};
