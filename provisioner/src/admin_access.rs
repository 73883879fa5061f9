//! How this machine reaches the API server as an administrator: its kubeconfig, and whether the firewalls let it in.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::pki::{CertificateAuthority, Subject, generate_key};
use joinwright_model::names::Role;
use joinwright_model::ports::API_SERVER;
use serde_json::{Value as Json, json};

use crate::config::Cluster;

/// Returns a kubeconfig with a newly issued client certificate, which is valid for `ttl`.
pub fn kubeconfig(cluster: &Cluster, ca: &CertificateAuthority, ttl: Duration) -> Result<Json> {
    let admin = Subject {
        common_name: "joinwright-admin".to_owned(),
        // Unlike system:masters, this group gets its rights through RBAC, where they can be taken away.
        organization: Some("kubeadm:cluster-admins"),
        alt_names: BTreeSet::new(),
        is_server: false,
    };
    let client_certificate = ca.issue(&admin, &generate_key()?, ttl)?;

    let name = &cluster.name;
    let user = format!("{name}-admin");
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "clusters": [{"name": name, "cluster": {
            "server": format!("https://{}", cluster.endpoint),
            "certificate-authority-data": BASE64_STANDARD.encode(&ca.files.public),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(&client_certificate.public),
            "client-key-data": BASE64_STANDARD.encode(&client_certificate.private),
        }}],
    }))
}

/// Returns a note if the cluster file does not open the API servers to this machine's address.
pub fn note_if_outside(cluster: &Cluster) -> Option<String> {
    let control_plane = cluster.nodes_with_role(Role::ControlPlane).next()?;
    let target = cluster.virtual_ip.unwrap_or(control_plane.identity.addresses.primary());
    let Ok(source) = source_address_towards(target) else {
        return Some(format!(
            "This machine has no route to the control planes, such as {target}."
        ));
    };
    if cluster.admits_to_api_server(source) {
        return None;
    }
    Some(format!(
        "This machine's address, {source}, is outside `network.adminSubnets`, so a control plane's firewall may refuse \
         it. Add it there (behind NAT, the translated address), render, and deliver the bundles."
    ))
}

/// Connecting a UDP socket selects a route, and sends nothing.
fn source_address_towards(target: IpAddr) -> std::io::Result<IpAddr> {
    let any_address: IpAddr = match target {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any_address, 0))?;
    socket.connect((target, API_SERVER))?;
    Ok(socket.local_addr()?.ip())
}
