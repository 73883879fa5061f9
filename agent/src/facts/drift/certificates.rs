//! Reads kubeadm's certificates, and compares the names in the servers' certificates with the bundle's.

use std::collections::BTreeSet;

use joinwright_common::x509::{AltName, Certificate};
use joinwright_model::names::EtcdMode;
use serde_json::Value as Json;

use crate::facts::pki_specs::api_server_alt_names;
use crate::facts::{FactResult, Facts};
use crate::kube::config_diff::parse_extra_args;
use crate::kube::json::elements;
use crate::kube::kubeadm::Component;
use crate::kube::kubeadm_certificates::{self, API_SERVER, ETCD_PEER, ETCD_SERVER, KubeadmCertificate};
use crate::kube::manifest_diff::NOT_IN_CLUSTER_FILE;

pub struct CertificateDrift {
    pub certificate: KubeadmCertificate,
    pub differences: Vec<String>,
}

/// Leaves out a certificate that is missing or damaged, which the check `pki.validity` reports.
pub fn read_kubeadm_certificates(facts: &Facts) -> FactResult<Vec<(KubeadmCertificate, Certificate)>> {
    let expected = &facts.expected;
    let mut found = Vec::new();
    if expected.is_control_plane() && expected.has_joined() {
        for row in kubeadm_certificates::ALL {
            if expected.etcd.mode == EtcdMode::Stacked || !row.is_for_stacked_etcd() {
                found.extend(row.read()?.map(|certificate| (row, certificate)));
            }
        }
    }
    Ok(found)
}

pub fn compare_names(facts: &Facts) -> FactResult<Vec<CertificateDrift>> {
    let cluster_config = &facts.require_kubeadm_settings()?.cluster;
    let flags = parse_extra_args(&Component::ApiServer.section(cluster_config)["extraArgs"]);
    let serves_other_certificate = flags
        .iter()
        .any(|(name, _)| name == "tls-cert-file" || name == "tls-sni-cert-key");
    let mut drift = Vec::new();
    for (row, certificate) in facts.kubeadm_certificates()? {
        let Some(wanted) = wanted_names(facts, *row, cluster_config) else {
            continue;
        };
        let mut differences = describe_differences(row.path, &wanted, certificate);
        if differences.is_empty()
            && *row == API_SERVER
            && !serves_other_certificate
            && let Some(served) = get_served_certificate(facts)
        {
            differences = describe_differences("the certificate that the API server serves", &wanted, &served);
        }
        if !differences.is_empty() {
            drift.push(CertificateDrift {
                certificate: *row,
                differences,
            });
        }
    }
    Ok(drift)
}

/// Returns the names that kubeadm would put in a server's certificate, and `None` for a client's.
fn wanted_names(facts: &Facts, row: KubeadmCertificate, cluster_config: &Json) -> Option<BTreeSet<AltName>> {
    let expected = &facts.expected;
    let mut names = BTreeSet::from([
        parse_name(&expected.name),
        AltName::Address(*expected.addresses.first()?),
    ]);
    let extra_names = if row == API_SERVER {
        let domain = cluster_config["networking"]["dnsDomain"]
            .as_str()
            .unwrap_or("cluster.local");
        let full_name = format!("kubernetes.default.svc.{domain}");
        names.extend(["kubernetes", "kubernetes.default", "kubernetes.default.svc", &full_name].map(parse_name));
        names.extend(api_server_alt_names(expected));
        &Component::ApiServer.section(cluster_config)["certSANs"]
    } else {
        names.extend(["localhost", "127.0.0.1", "::1"].map(parse_name));
        match row {
            ETCD_SERVER => &Component::Etcd.section(cluster_config)["serverCertSANs"],
            ETCD_PEER => &Component::Etcd.section(cluster_config)["peerCertSANs"],
            _ => return None,
        }
    };
    names.extend(elements(extra_names).filter_map(Json::as_str).map(parse_name));
    Some(names)
}

fn parse_name(name: &str) -> AltName {
    name.parse()
        .map_or_else(|_| AltName::Dns(name.to_owned()), AltName::Address)
}

fn describe_differences(subject: &str, wanted: &BTreeSet<AltName>, certificate: &Certificate) -> Vec<String> {
    let actual = &certificate.alt_names;
    let missing = wanted
        .difference(actual)
        .map(|name| format!("{subject} lacks the name {name}"));
    let extra = actual.difference(wanted);
    let extra = extra.map(|name| format!("{subject} has the name {name}, {NOT_IN_CLUSTER_FILE}"));
    missing.chain(extra).collect()
}

/// Returns `None` if this host's API server does not answer, which the check `cluster.api-server` reports.
fn get_served_certificate(facts: &Facts) -> Option<Certificate> {
    let reply = facts
        .read_as_admin("", async |client| client.get("/version").await)
        .ok()?;
    Certificate::from_der(reply.server_certificate?).ok()
}
