//! Reads the certificates that this host should have, each with its key and its CA.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::files::read_if_present;
use joinwright_common::x509::Certificate;
use joinwright_model::paths::KUBERNETES_PKI;
use nix::unistd::{Group, User};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use super::expected::ExpectedState;
use super::pki_specs::{CertificateSpec, expected_certificates};
use super::{FactResult, Facts};

const NO_SUCH_FILE: &str = "there is no such file";

/// A certificate file, with its key and its CA.
pub struct CertificateFile {
    pub spec: CertificateSpec,
    /// The certificates in the file, the leaf first. The error says why there are none.
    pub chain: Result<Vec<Certificate>, String>,
    /// The certificates in its CA's file. Empty if there is no such file, or it cannot be parsed.
    pub ca_certificates: Vec<Certificate>,
    /// `None` if the host need not have the key, or if the certificate is missing.
    pub key: Option<KeyFile>,
}

/// What is known about the file of a private key. The private key itself is not kept.
pub struct KeyFile {
    /// The public key, as a DER SubjectPublicKeyInfo. The error says why the file gives none.
    pub public_key: Result<Vec<u8>, String>,
    /// `None` if the key is not on the host, for example because the bundle is not installed yet.
    pub permissions: Option<FilePermissions>,
}

/// A file's mode, owner and group.
pub struct FilePermissions {
    pub mode: u32,
    pub owner: String,
    pub group: String,
}

/// Reads the expected certificates.
///
/// A missing certificate is listed only if kubeadm or an enrolment should have created it. The check `drift.files`
/// reports a missing certificate that is part of the bundle.
pub fn read_certificates(facts: &Facts) -> FactResult<Vec<CertificateFile>> {
    let expected = &facts.expected;
    let mut certificates = Vec::new();
    for spec in expected_certificates(expected) {
        if let Some(pem) = read_from_host_or_bundle(expected, &spec.path)? {
            certificates.push(CertificateFile {
                key: read_key(expected, &spec)?,
                ca_certificates: read_ca_certificates(expected, &spec)?,
                chain: Certificate::all_from_pem(&pem).map_err(|error| error.to_string()),
                spec,
            });
        } else if spec.is_from_enrolment || kubeadm_should_have_created(expected, &spec) {
            certificates.push(CertificateFile {
                spec,
                chain: Err(NO_SUCH_FILE.to_owned()),
                ca_certificates: Vec::new(),
                key: None,
            });
        }
    }
    Ok(certificates)
}

/// Derives the public key, as a DER SubjectPublicKeyInfo, from a private key in PEM. Errors never quote the input.
pub fn public_key_of(pem: &[u8]) -> Result<Vec<u8>> {
    let der = PrivateKeyDer::from_pem_slice(pem)
        .ok()
        .context("it holds no private key")?;
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&der)
        .ok()
        .context("its key is damaged, or of an unknown type")?;
    Ok(key.public_key().context("its key is of an unknown type")?.to_vec())
}

/// Reads a file from the host, since that copy will be used. If it is not installed yet, reads the bundle's copy.
fn read_from_host_or_bundle(expected: &ExpectedState, path: &str) -> Result<Option<Vec<u8>>> {
    match read_if_present(Path::new(path))? {
        Some(content) => Ok(Some(content)),
        None => expected.read_file(path),
    }
}

/// Whether this is a leaf certificate in kubeadm's folder on a joined node, and the node's bundle does not provide it.
fn kubeadm_should_have_created(expected: &ExpectedState, spec: &CertificateSpec) -> bool {
    let is_kubeadm_leaf = spec.path.starts_with(KUBERNETES_PKI) && !spec.is_ca;
    let is_in_bundle = expected
        .bundle_files()
        .iter()
        .any(|file| file.path.as_str() == spec.path);
    is_kubeadm_leaf && expected.has_joined() && expected.has_bundle() && !is_in_bundle
}

fn read_key(expected: &ExpectedState, spec: &CertificateSpec) -> Result<Option<KeyFile>> {
    let Some(path) = &spec.key_path else {
        return Ok(None);
    };
    Ok(match read_from_host_or_bundle(expected, path)? {
        Some(pem) => Some(KeyFile {
            public_key: public_key_of(&pem).map_err(|error| error.to_string()),
            permissions: read_permissions(path),
        }),
        // A CA's key may be kept elsewhere.
        None if spec.is_ca => None,
        None => Some(KeyFile {
            public_key: Err(NO_SUCH_FILE.to_owned()),
            permissions: None,
        }),
    })
}

fn read_ca_certificates(expected: &ExpectedState, spec: &CertificateSpec) -> Result<Vec<Certificate>> {
    if let Some(path) = &spec.ca_path
        && let Some(pem) = read_from_host_or_bundle(expected, path)?
    {
        return Ok(Certificate::all_from_pem(&pem).unwrap_or_default());
    }
    Ok(Vec::new())
}

/// Reads a file's permissions. An owner or a group without a name is given by its number.
fn read_permissions(path: &str) -> Option<FilePermissions> {
    let metadata = Path::new(path).metadata().ok()?;
    let owner = match User::from_uid(metadata.uid().into()) {
        Ok(Some(user)) => user.name,
        _ => metadata.uid().to_string(),
    };
    let group = match Group::from_gid(metadata.gid().into()) {
        Ok(Some(group)) => group.name,
        _ => metadata.gid().to_string(),
    };
    Some(FilePermissions {
        mode: metadata.mode() & 0o777,
        owner,
        group,
    })
}
