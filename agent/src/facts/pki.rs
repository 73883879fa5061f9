//! The certificates on this host, each with its key, its CA and what it is for.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::files::read_if_present;
use joinwright_common::x509::{AltName, Certificate};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::net::Host;
use joinwright_model::paths::{AGENT_PKI, CLUSTER_CA, ETCD_PKI, ETCD_USER, KUBERNETES_PKI};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use super::expected::Expected;
use super::{Fact, Facts};
use crate::kube::kubeadm::KUBELET_CLIENT;

const MISSING: &str = "there is no such file";

/// What a certificate is for.
#[derive(Debug, Clone, Default)]
pub struct Purpose {
    pub path: String,
    pub key_path: Option<String>,
    /// `None` for a CA, which must be able to sign, and for a certificate whose CA the host need not have.
    pub authority_path: Option<String>,
    pub is_authority: bool,
    pub names: Vec<AltName>,
    pub server: bool,
    pub client: bool,
    /// The user that must be able to read the key, besides root.
    pub reader: Option<&'static str>,
}

pub struct Entry {
    pub purpose: Purpose,
    /// The file's certificates, its own first; or why it has none.
    pub chain: Result<Vec<Certificate>, String>,
    pub authorities: Vec<Certificate>,
    pub key: Option<Key>,
}

pub struct Key {
    /// The DER SubjectPublicKeyInfo; or why the file gives none.
    pub public: Result<Vec<u8>, String>,
    /// `None` while the key is only in the bundle.
    pub access: Option<Access>,
}

pub struct Access {
    pub mode: u32,
    pub owner: String,
    pub group: String,
}

/// Errors never quote the input.
pub fn public_key_of(pem: &[u8]) -> Result<Vec<u8>> {
    let der = PrivateKeyDer::from_pem_slice(pem)
        .ok()
        .context("it holds no private key")?;
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&der)
        .ok()
        .context("its key is damaged, or of an unknown type")?;
    Ok(key.public_key().context("its key is of an unknown type")?.to_vec())
}

fn authority(stem: &str) -> Purpose {
    Purpose {
        path: format!("{stem}.crt"),
        key_path: Some(format!("{stem}.key")),
        is_authority: true,
        ..Purpose::default()
    }
}

fn client(stem: &str, authority: &str) -> Purpose {
    let authority_path = Some(format!("{authority}.crt"));
    Purpose {
        authority_path,
        is_authority: false,
        client: true,
        ..self::authority(stem)
    }
}

fn purposes(expected: &Expected) -> Vec<Purpose> {
    let own: Vec<_> = expected
        .addresses
        .iter()
        .take(1)
        .copied()
        .map(AltName::Address)
        .collect();
    let both_ways = |stem: &str, ca: &str| Purpose {
        server: true,
        names: own.clone(),
        ..client(stem, ca)
    };
    let public_only = |stem: &str| Purpose {
        key_path: None,
        ..authority(stem)
    };
    let kubeadm = |name: &str| format!("{KUBERNETES_PKI}/{name}");
    let mut all = Vec::new();
    if expected.has_bundle() {
        let ca = format!("{AGENT_PKI}/ca");
        all.extend([public_only(&ca), both_ways(&format!("{AGENT_PKI}/node"), &ca)]);
        all.push(public_only(CLUSTER_CA.trim_end_matches(".crt")));
    }
    if expected.has_bundle() && expected.roles.has(Role::Etcd) {
        let ca = format!("{ETCD_PKI}/ca");
        let leaf = |name| Purpose {
            reader: Some(ETCD_USER),
            ..both_ways(&format!("{ETCD_PKI}/{name}"), &ca)
        };
        all.extend([public_only(&ca), leaf("server"), leaf("peer")]);
    }
    if let (Some(cert), Some(key)) = (&expected.etcd.client.cert, &expected.etcd.client.key) {
        // Someone else's etcd may sign its clients with another CA than its servers.
        let ca = expected
            .etcd
            .client
            .ca
            .as_ref()
            .filter(|_| expected.etcd.mode != EtcdMode::External);
        let (path, key_path, authority_path) = (cert.to_string(), Some(key.to_string()), ca.map(ToString::to_string));
        all.push(Purpose {
            path,
            key_path,
            authority_path,
            client: true,
            ..Purpose::default()
        });
    }
    if expected.is_control_plane() {
        let endpoint = expected.plan().map(|plan| match &plan.kubernetes.endpoint.host {
            Host::Address(address) => AltName::Address(*address),
            Host::Name(name) => AltName::Dns(name.to_string()),
        });
        let service: Option<IpAddr> = expected
            .service_subnets
            .first()
            .and_then(|subnet| subnet.hosts().find(|ip| *ip != subnet.addr()));
        let names = own
            .iter()
            .filter(|_| expected.has_bundle())
            .cloned()
            .chain(endpoint)
            .chain(service.map(AltName::Address));
        all.push(Purpose {
            client: false,
            server: true,
            names: names.collect(),
            ..client(&kubeadm("apiserver"), &kubeadm("ca"))
        });
        all.extend(["ca", "front-proxy-ca"].map(|name| authority(&kubeadm(name))));
        all.push(client(&kubeadm("apiserver-kubelet-client"), &kubeadm("ca")));
        all.push(client(&kubeadm("front-proxy-client"), &kubeadm("front-proxy-ca")));
    } else if expected.has_joined() && expected.roles.runs_kubelet() {
        all.push(public_only(&kubeadm("ca")));
    }
    if expected.is_control_plane() && expected.etcd.mode == EtcdMode::Stacked {
        let ca = kubeadm("etcd/ca");
        let names = if expected.has_bundle() { own.clone() } else { Vec::new() };
        all.extend(["etcd/server", "etcd/peer"].map(|name| Purpose {
            names: names.clone(),
            ..both_ways(&kubeadm(name), &ca)
        }));
        all.extend(["etcd/healthcheck-client", "apiserver-etcd-client"].map(|name| client(&kubeadm(name), &ca)));
        all.push(authority(&ca));
    }
    if expected.has_joined() && expected.roles.runs_kubelet() {
        let (path, key_path) = (KUBELET_CLIENT.to_owned(), Some(KUBELET_CLIENT.to_owned()));
        all.push(Purpose {
            path,
            key_path,
            ..client("", &kubeadm("ca"))
        });
    }
    all.sort_by(|a, b| a.path.cmp(&b.path));
    all.dedup_by(|a, b| a.path == b.path);
    all
}

fn access(path: &str) -> Option<Access> {
    let file = Path::new(path).metadata().ok()?;
    let user = nix::unistd::User::from_uid(file.uid().into()).ok().flatten();
    let group = nix::unistd::Group::from_gid(file.gid().into()).ok().flatten();
    Some(Access {
        mode: file.mode() & 0o777,
        owner: user.map_or_else(|| file.uid().to_string(), |user| user.name),
        group: group.map_or_else(|| file.gid().to_string(), |group| group.name),
    })
}

/// A missing one is listed only if kubeadm has made it. The bundle's are drift.files' to report.
pub fn certificates(facts: &Facts) -> Fact<Vec<Entry>> {
    let expected = &facts.expected;
    // The host's file is the one that will be used; the bundle's stands in until it is installed.
    let read = |path: &str| read_if_present(Path::new(path))?.map_or_else(|| expected.read(path), |own| Ok(Some(own)));
    let mut entries = Vec::new();
    for purpose in purposes(expected) {
        let Some(pem) = read(&purpose.path)? else {
            let is_kubeadms = purpose.path.starts_with(KUBERNETES_PKI) && !purpose.is_authority;
            let is_ours = expected
                .bundle()
                .map(|it| it.manifest.files.iter().any(|it| it.path.as_str() == purpose.path));
            if is_kubeadms && is_ours == Some(false) && expected.has_joined() {
                entries.push(Entry {
                    purpose,
                    chain: Err(MISSING.to_owned()),
                    authorities: Vec::new(),
                    key: None,
                });
            }
            continue;
        };
        let key = match &purpose.key_path {
            None => None,
            Some(path) => match read(path)? {
                Some(pem) => Some(Key {
                    public: public_key_of(&pem).map_err(|error| error.to_string()),
                    access: access(path),
                }),
                // A CA's key may be kept elsewhere.
                None if purpose.is_authority => None,
                None => Some(Key {
                    public: Err(MISSING.to_owned()),
                    access: None,
                }),
            },
        };
        let authorities = purpose.authority_path.as_deref().map(read).transpose()?.flatten();
        entries.push(Entry {
            chain: Certificate::all_from_pem(&pem).map_err(|error| error.to_string()),
            authorities: authorities
                .and_then(|pem| Certificate::all_from_pem(&pem).ok())
                .unwrap_or_default(),
            key,
            purpose,
        });
    }
    Ok(entries)
}
