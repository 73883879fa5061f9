//! Works out how a host without a bundle reaches etcd, and whether it runs a member itself.

use anyhow::Result;
use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{HostPath, KUBERNETES_PKI};
use joinwright_model::plan::{Etcd, TlsFiles};

use crate::etcd::local::{self, LocalMember, Supervisor};
use crate::etcd::parse_urls;
use crate::host::files;
use crate::host::systemd::flag_value;

const KUBEADM_DATA_DIR: &str = "/var/lib/etcd";
/// etcd's default for `--advertise-client-urls`.
const DEFAULT_CLIENT_URL: &str = "http://localhost:2379";

/// Takes etcd's endpoints and the client's TLS files from the API server's command line. `command` is empty on a host
/// without an API server.
pub fn from_api_server_flags(command: &[String], mode: EtcdMode, has_stacked_member: bool) -> Etcd {
    let path_flag = |name| flag_value(command, name)?.parse().ok();
    let data_dir = if has_stacked_member {
        KUBEADM_DATA_DIR.parse().ok()
    } else {
        None
    };
    Etcd {
        mode,
        version: None,
        endpoints: parse_urls(flag_value(command, "etcd-servers").unwrap_or_default().split(',')),
        members: Vec::new(),
        client: TlsFiles {
            ca: path_flag("etcd-cafile"),
            cert: path_flag("etcd-certfile"),
            key: path_flag("etcd-keyfile"),
        },
        data_dir,
        initial_cluster_id: None,
        snapshots: None,
    }
}

/// Finds the etcd member on this host: a static pod, or else a systemd unit. A unit that is neither active nor enabled
/// does not count, since etcd's package installs one.
pub fn find_local_member() -> Result<Option<LocalMember>> {
    if let Some(member) = LocalMember::from_static_pod()? {
        return Ok(Some(member));
    }
    match local::find_unit()? {
        Some(unit) if unit.is_active_or_enabled() => Ok(Some(LocalMember::from_unit(&unit)?)),
        _ => Ok(None),
    }
}

/// Whether `endpoints`, as seen from this host, lead to the local member's cluster. For a member in a static pod, that
/// is assumed.
pub fn endpoints_lead_to_cluster_of(member: &LocalMember, endpoints: &[EtcdUrl]) -> bool {
    if is_static_pod(member) {
        return true;
    }
    let member_urls = [member.urls("advertise-client-urls"), member.urls("listen-client-urls")].concat();
    endpoints
        .iter()
        .any(|url| url.endpoint.is_loopback() || member_urls.contains(url))
}

/// Takes the mode and the data directory from the local member. If no endpoints are known, it uses the member's client
/// URLs too, with the member's own certificate as the client certificate.
pub fn with_settings_of_member(mut etcd: Etcd, member: &LocalMember) -> Etcd {
    etcd.mode = if is_static_pod(member) {
        EtcdMode::Stacked
    } else {
        EtcdMode::Systemd
    };
    etcd.data_dir = member.data_dirs().and_then(|folders| folders.data.parse().ok());

    if etcd.endpoints.is_empty() {
        let client_urls = member
            .config
            .text("advertise-client-urls")
            .unwrap_or(DEFAULT_CLIENT_URL);
        etcd.endpoints = parse_urls(client_urls.split(','));

        // `host_path` gives the path on the host, which may differ from the path inside etcd's pod.
        let path_setting = |name| member.host_path(name)?.parse().ok();
        etcd.client = TlsFiles {
            ca: path_setting("trusted-ca-file"),
            cert: path_setting("cert-file"),
            key: path_setting("key-file"),
        };
    }
    etcd
}

fn is_static_pod(member: &LocalMember) -> bool {
    matches!(member.supervisor, Supervisor::Pod(_))
}

/// Finds kubeadm's CA and health check certificate for etcd, which even a failed `kubeadm join` leaves behind.
pub fn find_kubeadm_client_files() -> TlsFiles {
    TlsFiles {
        ca: find_kubeadm_file("ca.crt"),
        cert: find_kubeadm_file("healthcheck-client.crt"),
        key: find_kubeadm_file("healthcheck-client.key"),
    }
}

/// Returns the path of a file in kubeadm's folder for etcd, unless the file is known not to exist.
fn find_kubeadm_file(name: &str) -> Option<HostPath> {
    let path = format!("{KUBERNETES_PKI}/etcd/{name}");
    match files::exists(&path) {
        Ok(false) => None,
        Ok(true) | Err(_) => path.parse().ok(),
    }
}
