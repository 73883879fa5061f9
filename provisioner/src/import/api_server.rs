//! Reads an existing API server's command line, from which `joinwright import` takes values for the cluster file.
//!
//! The command line comes from a static pod, a systemd unit or an environment file. A value that is recorded as a
//! *fallback* is used only if no input file sets that key explicitly.

use joinwright_model::ports;
use joinwright_model::report::Status::Fail;
use joinwright_model::systemd::{self, UNKNOWN_VALUE};
use joinwright_model::text_file::{FileLocation, LocatedText};

use super::findings::{Findings, UNSUPPORTED};
use super::input::InputFile;
use super::state::keys::{HAS_UNIMPORTED_API_SERVER_FLAGS, IS_CONTROL_PLANE};
use super::state::{EtcdClient, Hosts, ImportState};

/// The flags for the API server's etcd credentials, each with its key in the cluster file.
const ETCD_TLS_FLAGS: [(&str, &str); 3] = [
    ("etcd-cafile", "etcd.caFile"),
    ("etcd-certfile", "etcd.certFile"),
    ("etcd-keyfile", "etcd.keyFile"),
];

/// Flags with these prefixes are imported from the command line. Other flags are imported only from kubeadm's
/// ClusterConfiguration.
const IMPORTED_FLAG_PREFIXES: [&str; 3] = ["--etcd-", "--advertise-address", "--service-cluster-ip-range"];

/// Records the API server's host as a control plane, with the service subnet and the etcd endpoints in its flags.
///
/// `location` is where `input` defines the command.
pub fn read_command(input: &InputFile, command: &[LocatedText], location: &FileLocation, state: &mut ImportState) {
    if let Some((port, flag_location)) = flag_value(command, "secure-port") {
        check_port(port, flag_location, &mut state.findings);
    }
    record_control_plane(input, command, location, &mut state.hosts);

    if let Some((subnets, flag_location)) = flag_value(command, "service-cluster-ip-range") {
        state
            .cluster
            .add_subnets("network.serviceSubnet", subnets, flag_location);
    }
    if let Some((urls, flag_location)) = flag_value(command, "etcd-servers") {
        state
            .etcd_clients
            .push(EtcdClient::new("the API server", urls, flag_location));
    }
    for (flag, key) in ETCD_TLS_FLAGS {
        if let Some((path, flag_location)) = flag_value(command, flag) {
            state.cluster.add_fallback(key, path, flag_location);
        }
    }

    if let Some(flag) = command.iter().find(|word| is_unimported_flag(&word.text)) {
        // This is not a key of the cluster file. It later gives a warning that some flags were not imported.
        state
            .cluster
            .add_fallback(HAS_UNIMPORTED_API_SERVER_FLAGS, true, &flag.location);
    }
}

/// Fails the import if the API server does not listen on the default port. A cluster file cannot change it.
pub fn check_port(port: &str, location: &FileLocation, findings: &mut Findings) {
    if port != ports::API_SERVER.to_string() {
        let message = format!("the API server's port is not {}", ports::API_SERVER);
        findings.add(UNSUPPORTED, Fail, location, message);
    }
}

fn record_control_plane(input: &InputFile, command: &[LocatedText], location: &FileLocation, hosts: &mut Hosts) {
    let advertised = flag_value(command, "advertise-address");
    let address = advertised.map(|(address, _)| address);
    let Some(host) = hosts.find_or_add_for_file(input, address.as_slice(), location) else {
        return;
    };

    hosts.add_value(host, IS_CONTROL_PLANE, true, location);
    if let Some((address, flag_location)) = advertised {
        hosts.add_node_addresses(host, &[address], flag_location);
    }
}

/// Returns a flag's value and location. Returns `None` if the flag is absent, or if its value uses a variable from a
/// file that was not imported.
fn flag_value<'a>(command: &'a [LocatedText], name: &str) -> Option<(&'a str, &'a FileLocation)> {
    let (value, word) = systemd::find_flag(command, name)?;
    if value.contains(UNKNOWN_VALUE) {
        return None;
    }
    Some((value, &word.location))
}

fn is_unimported_flag(word: &str) -> bool {
    word.starts_with("--") && !IMPORTED_FLAG_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
}
