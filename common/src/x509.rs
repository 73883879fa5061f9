//! What a certificate says.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use time::OffsetDateTime;
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate, parse_x509_certificate};

use crate::sha256_hex;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum AltName {
    Dns(String),
    Address(IpAddr),
    Uri(String),
}

impl std::fmt::Display for AltName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Dns(text) | Self::Uri(text) => text.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Certificate {
    pub der: Vec<u8>,
    pub common_name: String,
    pub alt_names: BTreeSet<AltName>,
    pub not_before: OffsetDateTime,
    pub not_after: OffsetDateTime,
    pub may_sign_certificates: bool,
    pub has_key_identifier: bool,
    /// Both are true where the certificate lists no extended key usage.
    pub for_servers: bool,
    pub for_clients: bool,
    /// The DER SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    NotYetValid,
    Valid,
    /// In its last 30 days, or the last third of a shorter life.
    Expiring,
    Expired,
}

impl Lifetime {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotYetValid => "not-yet-valid",
            Self::Valid => "valid",
            Self::Expiring => "expiring",
            Self::Expired => "expired",
        }
    }
}

impl serde::Serialize for Lifetime {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// In RFC 3339's form, to the second.
pub fn date(time: OffsetDateTime) -> String {
    let time = time.replace_nanosecond(0).unwrap_or(time);
    time.format(&time::format_description::well_known::Rfc3339)
        .unwrap_or_else(|_| time.to_string())
}

/// `sha256:` and the hash of a DER SubjectPublicKeyInfo: the form in which kubeadm pins a CA.
pub fn fingerprint(public_key: &[u8]) -> String {
    format!("sha256:{}", sha256_hex(public_key))
}

/// The first PEM block whose label ends in `label`. Errors never quote the input, which may be a key.
pub fn pem_block(text: &[u8], label: &str) -> Result<pem::Pem> {
    let blocks = pem::parse_many(text).map_err(|_| anyhow!("its PEM encoding is damaged"))?;
    blocks
        .into_iter()
        .find(|block| block.tag().ends_with(label))
        .with_context(|| format!("it holds no PEM {label}"))
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    Ok(parse_x509_certificate(der)
        .map_err(|error| anyhow!("it is not an X.509 certificate: {error}"))?
        .1)
}

fn alt_name(name: &GeneralName<'_>) -> Option<AltName> {
    match *name {
        GeneralName::DNSName(name) => Some(AltName::Dns(name.to_owned())),
        GeneralName::URI(uri) => Some(AltName::Uri(uri.to_owned())),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .ok()
                .map(AltName::Address)
        }
        _ => None,
    }
}

impl Certificate {
    /// The first certificate in a PEM file.
    pub fn from_pem(text: &[u8]) -> Result<Self> {
        Self::from_der(pem_block(text, "CERTIFICATE")?.into_contents())
    }

    /// Every certificate in a PEM file; at least one.
    pub fn all_from_pem(text: &[u8]) -> Result<Vec<Self>> {
        pem_block(text, "CERTIFICATE")?;
        let blocks = pem::parse_many(text)?
            .into_iter()
            .filter(|block| block.tag().ends_with("CERTIFICATE"));
        blocks.map(|block| Self::from_der(block.into_contents())).collect()
    }

    pub fn from_der(der: Vec<u8>) -> Result<Self> {
        let parsed = parse(&der)?;
        let usages = parsed.extended_key_usage()?.map(|usages| usages.value);
        let alt_names = parsed
            .subject_alternative_name()?
            .map(|names| names.value.general_names.as_slice());
        let common_name = parsed
            .subject()
            .iter_common_name()
            .next()
            .and_then(|name| name.as_str().ok());
        Ok(Self {
            common_name: common_name.unwrap_or_default().to_owned(),
            alt_names: alt_names.unwrap_or_default().iter().filter_map(alt_name).collect(),
            not_before: parsed.validity().not_before.to_datetime(),
            not_after: parsed.validity().not_after.to_datetime(),
            may_sign_certificates: parsed.is_ca()
                && parsed.key_usage()?.is_none_or(|usage| usage.value.key_cert_sign()),
            has_key_identifier: parsed
                .iter_extensions()
                .any(|extension| matches!(extension.parsed_extension(), ParsedExtension::SubjectKeyIdentifier(_))),
            for_servers: usages.is_none_or(|usages| usages.any || usages.server_auth),
            for_clients: usages.is_none_or(|usages| usages.any || usages.client_auth),
            public_key: parsed.public_key().raw.to_vec(),
            der: der.clone(),
        })
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.public_key)
    }

    pub fn is_valid_at(&self, time: OffsetDateTime) -> bool {
        (self.not_before..=self.not_after).contains(&time)
    }

    pub fn lifetime_at(&self, time: OffsetDateTime) -> Lifetime {
        let warning = time::Duration::days(30).min((self.not_after - self.not_before) / 3);
        match time {
            _ if time < self.not_before => Lifetime::NotYetValid,
            _ if time > self.not_after => Lifetime::Expired,
            _ if self.not_after - time < warning => Lifetime::Expiring,
            _ => Lifetime::Valid,
        }
    }

    /// Go's TLS wants the issuer's name byte for byte, as well as its signature.
    pub fn is_issued_by(&self, authority: &Self) -> bool {
        let (Ok(leaf), Ok(authority)) = (parse(&self.der), parse(&authority.der)) else {
            return false;
        };
        leaf.issuer().as_raw() == authority.subject().as_raw()
            && leaf.verify_signature(Some(authority.public_key())).is_ok()
    }

    /// Whether each part of the subject has one value, and no part repeats.
    pub(crate) fn has_simple_subject(&self) -> bool {
        let Ok(parsed) = parse(&self.der) else { return false };
        let mut seen = BTreeSet::new();
        let mut parts = parsed.subject().iter();
        parts.all(|part| {
            part.iter().count() == 1 && part.iter().all(|value| seen.insert(value.attr_type().to_id_string()))
        })
    }
}
