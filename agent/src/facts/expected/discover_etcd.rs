//! Without a bundle: how this host reaches etcd, and whether it runs a member.

use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_model::names::EtcdMode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{HostPath, KUBERNETES_PKI};
use joinwright_model::plan::{Etcd, TlsFiles};

use super::{Expected, Hints};
use crate::bundle::Bundle;
use crate::etcd::local;
use crate::etcd::local::{Local, Runner};
use crate::etcd::parse_urls;
use crate::host::files;
use crate::host::systemd::flag;

const KUBEADM_DATA_DIR: &str = "/var/lib/etcd";

/// How the `etcd` commands find their cluster.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Finding etcd")]
pub struct Access {
    /// The node's bundle [default: the installed one, or else what the host shows]
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// More client URLs to ask, such as https://198.51.100.5:2379; may be repeated
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    endpoints: Vec<EtcdUrl>,
    /// etcd's CA [default: the bundle's, the API server's, the local member's or kubeadm's]
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    cacert: Option<HostPath>,
    /// A client certificate [default: as for --cacert]
    #[arg(long, value_name = "FILE", value_parser = existing_file, requires = "key")]
    cert: Option<HostPath>,
    /// Its key
    #[arg(long, value_name = "FILE", value_parser = existing_file, requires = "cert")]
    key: Option<HostPath>,
}

fn existing_file(text: &str) -> Result<HostPath, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    path.to_string_lossy()
        .parse()
        .map_err(|invalid: joinwright_model::Invalid| invalid.problem)
}

/// `command` is the API server's, or empty.
pub fn of_api(command: &[String], mode: EtcdMode, has_kubeadms_member: bool) -> Etcd {
    let path = |name| flag(command, name)?.parse().ok();
    Etcd {
        mode,
        version: None,
        endpoints: parse_urls(flag(command, "etcd-servers").unwrap_or_default().split(',')),
        members: Vec::new(),
        client: TlsFiles {
            ca: path("etcd-cafile"),
            cert: path("etcd-certfile"),
            key: path("etcd-keyfile"),
        },
        data_dir: KUBEADM_DATA_DIR.parse().ok().filter(|_| has_kubeadms_member),
        founding_id: None,
        snapshots: None,
    }
}

/// A unit that is not in use is just the package's.
pub fn running_member() -> Result<Option<Local>> {
    match Local::of_pod()? {
        None => local::unit()?
            .filter(|unit| unit.is_in_use())
            .map(|unit| Local::of_unit(&unit))
            .transpose(),
        pod => Ok(pod),
    }
}

/// Whether a client with these endpoints uses this member's cluster.
pub fn is_used_by(local: &Local, endpoints: &[EtcdUrl]) -> bool {
    let own = [local.urls("advertise-client-urls"), local.urls("listen-client-urls")].concat();
    matches!(local.runner, Runner::Pod(_))
        || endpoints
            .iter()
            .any(|url| url.endpoint.is_loopback() || own.contains(url))
}

/// Where no API server shows the way, the member's own certificate serves as a client's.
pub fn with_member(etcd: Etcd, local: &Local) -> Etcd {
    let mode = if matches!(local.runner, Runner::Pod(_)) {
        EtcdMode::Stacked
    } else {
        EtcdMode::Systemd
    };
    let etcd = Etcd {
        mode,
        data_dir: local.folders().and_then(|folders| folders.data.parse().ok()),
        ..etcd
    };
    if !etcd.endpoints.is_empty() {
        return etcd;
    }
    let path = |name| local.path(name)?.parse().ok();
    let advertised = local
        .config
        .text("advertise-client-urls")
        .unwrap_or("http://localhost:2379");
    let client = TlsFiles {
        ca: path("trusted-ca-file"),
        cert: path("cert-file"),
        key: path("key-file"),
    };
    Etcd {
        endpoints: parse_urls(advertised.split(',')),
        client,
        ..etcd
    }
}

/// What a failed `kubeadm join` leaves.
fn kubeadms_client() -> TlsFiles {
    let path = |name: &str| {
        Some(format!("{KUBERNETES_PKI}/etcd/{name}"))
            .filter(|path| files::exists(path).unwrap_or(true))?
            .parse()
            .ok()
    };
    TlsFiles {
        ca: path("ca.crt"),
        cert: path("healthcheck-client.crt"),
        key: path("healthcheck-client.key"),
    }
}

impl Access {
    pub fn expected(&self) -> Result<Expected> {
        let bundle = self
            .bundle
            .as_deref()
            .map_or_else(Bundle::installed, |path| Bundle::open(path).map(Some))?;
        let mut expected = match bundle {
            Some(bundle) => Expected::from_bundle(bundle, None),
            None => Expected::discover(&Hints::default(), None),
        };
        if !expected.has_bundle() && expected.etcd.endpoints.is_empty() {
            match running_member() {
                Ok(Some(local)) => expected.etcd = with_member(expected.etcd, &local),
                Ok(None) => expected.etcd.client = kubeadms_client(),
                Err(error) => {
                    if let super::Origin::HostFiles { read_errors } = &mut expected.origin {
                        read_errors.push(format!("{error:#}"));
                    }
                }
            }
        }
        let etcd = &mut expected.etcd;
        let more: Vec<_> = self
            .endpoints
            .iter()
            .filter(|url| !etcd.endpoints.contains(url))
            .cloned()
            .collect();
        etcd.endpoints.extend(more);
        for (given, used) in [
            (&self.cacert, &mut etcd.client.ca),
            (&self.cert, &mut etcd.client.cert),
            (&self.key, &mut etcd.client.key),
        ] {
            *used = given.clone().or(used.take());
        }
        if etcd.endpoints.is_empty() {
            let why = expected
                .read_errors()
                .first()
                .map_or(String::new(), |unread| format!(" ({unread})"));
            return Err(bad_input(format!(
                "this host shows no way to etcd{why}. Run it as root on a control plane or an etcd host, or pass --endpoints."
            )));
        }
        Ok(expected)
    }
}
