//! Compares the certificates and keys on the host with the bundle's, so that `apply` does not undo a renewal and
//! notices when it would replace a CA.

use std::path::Path;

use joinwright_common::files::read_if_present;
use joinwright_common::x509::{Certificate, find_pem_block};
use joinwright_model::bundle::{FileKind, ManifestEntry};
use time::OffsetDateTime;

use crate::bundle::Bundle;
use crate::facts::pki::public_key_of;

/// Whether two PEM files are for the same key pair. Two files without a readable key also count as the same.
pub fn have_same_public_key(first_pem: &[u8], second_pem: &[u8]) -> bool {
    parse_public_key(first_pem) == parse_public_key(second_pem)
}

/// Returns the public key from a certificate, a private key or a public key.
fn parse_public_key(pem: &[u8]) -> Option<Vec<u8>> {
    if let Ok(certificate) = Certificate::from_pem(pem) {
        return Some(certificate.public_key);
    }
    if let Ok(public_key) = public_key_of(pem) {
        return Some(public_key);
    }
    let block = find_pem_block(pem, "PUBLIC KEY").ok()?;
    Some(block.into_contents())
}

/// Whether the host's version of `file` is a renewal of the bundle's, and so should be kept.
///
/// A certificate and its key get the same answer, so that they are kept or replaced together.
pub fn is_newer_on_host(bundle: &Bundle, file: &ManifestEntry, host_content: &[u8]) -> bool {
    let path = Path::new(file.path.as_str());
    match file.kind {
        FileKind::Authority => is_renewed_ca(bundle, path, host_content),
        FileKind::Certificate | FileKind::Key => is_renewed_certificate(bundle, &path.with_extension("crt")),
        _ => false,
    }
}

/// Whether the host's CA certificate has the same key as the bundle's, and expires later.
fn is_renewed_ca(bundle: &Bundle, path: &Path, host_content: &[u8]) -> bool {
    let Ok(on_host) = Certificate::from_pem(host_content) else {
        return false;
    };
    let Some(in_bundle) = parse_bundle_certificate(bundle, path) else {
        return false;
    };
    on_host.public_key == in_bundle.public_key && on_host.not_after > in_bundle.not_after
}

/// Whether the host's certificate has the same names and CA as the bundle's, is usable, and was issued later.
fn is_renewed_certificate(bundle: &Bundle, path: &Path) -> bool {
    let Some(on_host) = read_host_certificate(path) else {
        return false;
    };
    let Some(in_bundle) = parse_bundle_certificate(bundle, path) else {
        return false;
    };

    let is_equivalent = on_host.alt_names == in_bundle.alt_names
        && on_host.common_name == in_bundle.common_name
        && parse_bundle_certificate(bundle, &path.with_file_name("ca.crt")).is_some_and(|ca| on_host.is_issued_by(&ca));
    let is_usable = on_host.is_valid_at(OffsetDateTime::now_utc()) && is_key_for(&path.with_extension("key"), &on_host);
    // If both became valid at the same time, the certificate that expires later counts as newer.
    let is_newer = (on_host.not_before, on_host.not_after) > (in_bundle.not_before, in_bundle.not_after);
    is_equivalent && is_usable && is_newer
}

/// Whether the host has the private key of `certificate` at `key_path`.
fn is_key_for(key_path: &Path, certificate: &Certificate) -> bool {
    let Ok(Some(pem)) = read_if_present(key_path) else {
        return false;
    };
    public_key_of(&pem).is_ok_and(|public_key| public_key == certificate.public_key)
}

fn read_host_certificate(path: &Path) -> Option<Certificate> {
    let pem = read_if_present(path).ok().flatten()?;
    Certificate::from_pem(&pem).ok()
}

fn parse_bundle_certificate(bundle: &Bundle, path: &Path) -> Option<Certificate> {
    let pem = bundle.file_content(path.to_str()?)?;
    Certificate::from_pem(pem).ok()
}
