//! Certificates for the unit tests of the checks.

use joinwright_common::x509::{AltName, Certificate};
use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use time::{Duration, OffsetDateTime};

use crate::checks::fixture::worker;
use crate::facts::Facts;
use crate::facts::pki::{CertificateFile, FilePermissions, KeyFile, public_key_of};
use crate::facts::pki_specs::CertificateSpec;

const ADDRESS: &str = "192.0.2.21";

/// The time that is `number` days after the sample certificates become valid.
pub fn day(number: i64) -> OffsetDateTime {
    rcgen::date_time_ymd(2030, 1, 1) + Duration::days(number)
}

/// Generates ca.crt, and leaf.crt, which that CA has signed. The leaf is a server certificate for 192.0.2.21, and is
/// valid for 365 days.
pub fn ca_and_leaf() -> Vec<CertificateFile> {
    let mut ca_params = params_valid_for(3650);
    ca_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca_key = KeyPair::generate().unwrap();
    let ca = parse(&ca_params.self_signed(&ca_key).unwrap());

    let mut leaf_params = params_valid_for(365);
    leaf_params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let leaf_key = KeyPair::generate().unwrap();
    let issuer = Issuer::from_params(&ca_params, &ca_key);
    let leaf = parse(&leaf_params.signed_by(&leaf_key, &issuer).unwrap());

    let ca_file = CertificateFile {
        spec: CertificateSpec {
            path: "ca.crt".into(),
            is_ca: true,
            ..CertificateSpec::default()
        },
        chain: Ok(ca.clone()),
        ca_certificates: vec![],
        key: None,
    };
    let leaf_file = CertificateFile {
        spec: CertificateSpec {
            path: "leaf.crt".into(),
            key_path: Some("leaf.key".into()),
            ca_path: Some("ca.crt".into()),
            names: vec![AltName::Address(ADDRESS.parse().unwrap())],
            server_auth: true,
            ..CertificateSpec::default()
        },
        chain: Ok(leaf),
        ca_certificates: ca,
        key: Some(root_only_key_file(&leaf_key)),
    };
    vec![ca_file, leaf_file]
}

/// Generates another leaf certificate, with a new key and signed by a new CA.
pub fn new_leaf() -> CertificateFile {
    ca_and_leaf().remove(1)
}

/// The facts, on day 1, of a worker that has a CA and a leaf. `change` edits the leaf.
pub fn worker_with_leaf(change: impl FnOnce(&mut CertificateFile)) -> Facts {
    let mut files = ca_and_leaf();
    change(&mut files[1]);
    given!(worker(); certificates = files, now = day(1))
}

fn params_valid_for(days: i64) -> CertificateParams {
    let mut params = CertificateParams::new([ADDRESS.to_owned()]).unwrap();
    params.not_before = day(0);
    params.not_after = day(days);
    params
}

fn parse(certificate: &rcgen::Certificate) -> Vec<Certificate> {
    Certificate::all_from_pem(certificate.pem().as_bytes()).unwrap()
}

/// A key file that only root can read.
fn root_only_key_file(key: &KeyPair) -> KeyFile {
    KeyFile {
        public_key: Ok(public_key_of(key.serialize_pem().as_bytes()).unwrap()),
        permissions: Some(FilePermissions {
            mode: 0o600,
            owner: "root".into(),
            group: "root".into(),
        }),
    }
}
