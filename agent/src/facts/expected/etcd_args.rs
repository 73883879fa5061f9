//! The flags that tell the `etcd` commands how to reach etcd, and their defaults from the bundle or the host's files.

use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_model::InvalidValue;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::HostPath;
use joinwright_model::plan::Etcd;

use super::description::{ExpectedOrigin, ExpectedState};
use super::discover_etcd::{find_kubeadm_client_files, find_local_member, with_settings_of_member};
use crate::pool;

/// How the `etcd` commands find their cluster.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Finding etcd")]
pub struct EtcdConnectionArgs {
    /// The node's bundle [default: the installed one; without one, the host's own files are read]
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// Additional etcd client URLs, such as https://198.51.100.5:2379; may be repeated
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    endpoints: Vec<EtcdUrl>,
    /// etcd's CA certificate [default: the one that the bundle, the API server, the local member or kubeadm uses]
    #[arg(long, value_name = "FILE", value_parser = parse_existing_path)]
    cacert: Option<HostPath>,
    /// A client certificate [default: as for --cacert]
    #[arg(long, value_name = "FILE", value_parser = parse_existing_path, requires = "key")]
    cert: Option<HostPath>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", value_parser = parse_existing_path, requires = "cert")]
    key: Option<HostPath>,
}

impl EtcdConnectionArgs {
    /// Works out what this host should be, with these flags applied to its etcd settings. Fails if that gives no etcd
    /// endpoint.
    pub fn resolve_expected(&self) -> Result<ExpectedState> {
        // Without an override, the host's files decide whether the node has joined.
        let phase_override = None;
        let mut expected = match &self.bundle {
            Some(path) => ExpectedState::from_bundle(pool::open_bundle(path)?, phase_override),
            None => ExpectedState::of_this_host()?,
        };
        if !expected.has_bundle() && expected.etcd.endpoints.is_empty() {
            fall_back_to_local_etcd_files(&mut expected);
        }
        self.override_settings(&mut expected.etcd);

        if expected.etcd.endpoints.is_empty() {
            return Err(no_endpoint_error(&expected));
        }
        Ok(expected)
    }

    /// Adds the given endpoints, and replaces the CA, the certificate and the key with those that are given.
    fn override_settings(&self, etcd: &mut Etcd) {
        let mut new_endpoints = self.endpoints.clone();
        new_endpoints.retain(|url| !etcd.endpoints.contains(url));
        etcd.endpoints.extend(new_endpoints);

        if let Some(path) = &self.cacert {
            etcd.client.ca = Some(path.clone());
        }
        if let Some(path) = &self.cert {
            etcd.client.cert = Some(path.clone());
        }
        if let Some(path) = &self.key {
            etcd.client.key = Some(path.clone());
        }
    }
}

/// Uses the settings of the etcd member on this host or, if there is none, kubeadm's client certificate for etcd.
fn fall_back_to_local_etcd_files(expected: &mut ExpectedState) {
    match find_local_member() {
        Ok(Some(member)) => expected.etcd = with_settings_of_member(expected.etcd.clone(), &member),
        Ok(None) => expected.etcd.client = find_kubeadm_client_files(),
        Err(error) => {
            if let ExpectedOrigin::HostFiles { read_errors } = &mut expected.origin {
                read_errors.push(format!("{error:#}"));
            }
        }
    }
}

fn no_endpoint_error(expected: &ExpectedState) -> anyhow::Error {
    let cause = match expected.read_errors().first() {
        Some(read_error) => format!(" ({read_error})"),
        None => String::new(),
    };
    bad_input(format!(
        "cannot find an etcd endpoint on this host{cause}. Run this command as root on a control plane or an etcd \
         host, or pass --endpoints."
    ))
}

/// Makes the path of an existing file absolute.
fn parse_existing_path(text: &str) -> Result<HostPath, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    path.to_string_lossy()
        .parse()
        .map_err(|invalid: InvalidValue| invalid.problem)
}
