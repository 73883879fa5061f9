//! Certificates for the tests of the checks.

use joinwright_common::x509::{AltName, Certificate};
use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use time::{Duration, OffsetDateTime};

use crate::facts::pki::{Access, Entry, Key, Purpose, public_key_of};

/// Days after the samples start. The leaf lasts 365.
pub fn day(number: i64) -> OffsetDateTime {
    rcgen::date_time_ymd(2030, 1, 1) + Duration::days(number)
}

/// A new CA, then a sound server certificate from it for 192.0.2.21.
pub fn entries() -> Vec<Entry> {
    let params = |days| {
        let mut params = CertificateParams::new(["192.0.2.21".to_owned()]).unwrap();
        (params.not_before, params.not_after) = (day(0), day(days));
        params
    };
    let (mut ca, mut leaf) = (params(3650), params(365));
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let (ca_key, leaf_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let read = |made: rcgen::Certificate| Certificate::all_from_pem(made.pem().as_bytes()).unwrap();
    let authorities = read(ca.self_signed(&ca_key).unwrap());
    let chain = read(leaf.signed_by(&leaf_key, &Issuer::from_params(&ca, &ca_key)).unwrap());
    let key = Key {
        public: Ok(public_key_of(leaf_key.serialize_pem().as_bytes()).unwrap()),
        access: Some(Access {
            mode: 0o600,
            owner: "root".into(),
            group: "root".into(),
        }),
    };
    let of_ca = Purpose {
        path: "ca.crt".into(),
        is_authority: true,
        ..Purpose::default()
    };
    let of_leaf = Purpose {
        path: "leaf.crt".into(),
        key_path: Some("leaf.key".into()),
        authority_path: Some("ca.crt".into()),
        names: vec![AltName::Address("192.0.2.21".parse().unwrap())],
        server: true,
        ..Purpose::default()
    };
    vec![
        Entry {
            purpose: of_ca,
            chain: Ok(authorities.clone()),
            authorities: vec![],
            key: None,
        },
        Entry {
            purpose: of_leaf,
            chain: Ok(chain),
            authorities,
            key: Some(key),
        },
    ]
}

/// A worker whose leaf has been changed.
pub fn with_leaf(change: impl FnOnce(&mut Entry)) -> crate::facts::Facts {
    let mut entries = entries();
    change(&mut entries[1]);
    given!(crate::checks::fixture::worker(); certificates = entries, now = day(1))
}
