//! Parses X.509 certificates, and answers questions about their names, validity and issuer.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use x509_parser::prelude::{
    AttributeTypeAndValue, FromDer, GeneralName, ParsedExtension, X509Certificate, X509CertificationRequest,
    parse_x509_certificate,
};

use crate::sha256::sha256_hex;

/// The fields of a certificate that joinwright uses.
#[derive(Debug, Clone)]
pub struct Certificate {
    /// The whole certificate in DER.
    pub der: Vec<u8>,
    /// The subject's first common name. It is empty if there is none.
    pub common_name: String,
    /// The subject's organisations, which Kubernetes takes as a client's groups.
    pub organizations: Vec<String>,
    pub alt_names: BTreeSet<AltName>,
    pub not_before: OffsetDateTime,
    pub not_after: OffsetDateTime,
    /// Whether it is a CA's certificate, and its key usage (if it lists one) allows signing certificates.
    pub may_sign_certificates: bool,
    /// Whether it has the subject key identifier extension.
    pub has_key_identifier: bool,
    /// Whether it is valid for server authentication. A certificate without extended key usage allows any use.
    pub allows_server_auth: bool,
    /// Whether it is valid for client authentication. A certificate without extended key usage allows any use.
    pub allows_client_auth: bool,
    /// The SubjectPublicKeyInfo in DER.
    pub public_key: Vec<u8>,
}

impl Certificate {
    /// Parses the first certificate in a PEM file.
    pub fn from_pem(text: &[u8]) -> Result<Self> {
        Self::from_der(find_pem_block(text, "CERTIFICATE")?.into_contents())
    }

    /// Parses every certificate in a PEM file. It is an error if there is none.
    pub fn all_from_pem(text: &[u8]) -> Result<Vec<Self>> {
        // Reject a damaged file, or one without a certificate, with an error that does not quote it.
        find_pem_block(text, "CERTIFICATE")?;

        pem::parse_many(text)?
            .into_iter()
            .filter(|block| block.tag().ends_with("CERTIFICATE"))
            .map(|block| Self::from_der(block.into_contents()))
            .collect()
    }

    /// Parses a certificate in DER.
    pub fn from_der(der: Vec<u8>) -> Result<Self> {
        let parsed = parse_der(&der)?;
        let extended_usage = parsed.extended_key_usage()?.map(|extension| extension.value);
        let alt_names = read_alt_names(&parsed)?;
        let may_sign_certificates =
            parsed.is_ca() && parsed.key_usage()?.is_none_or(|usage| usage.value.key_cert_sign());
        let has_key_identifier = parsed
            .iter_extensions()
            .any(|extension| matches!(extension.parsed_extension(), ParsedExtension::SubjectKeyIdentifier(_)));

        Ok(Self {
            common_name: read_common_name(&parsed).unwrap_or_default(),
            organizations: read_organizations(&parsed),
            alt_names,
            not_before: parsed.validity().not_before.to_datetime(),
            not_after: parsed.validity().not_after.to_datetime(),
            may_sign_certificates,
            has_key_identifier,
            allows_server_auth: extended_usage.is_none_or(|usage| usage.any || usage.server_auth),
            allows_client_auth: extended_usage.is_none_or(|usage| usage.any || usage.client_auth),
            public_key: parsed.public_key().raw.to_vec(),
            der: der.clone(),
        })
    }

    /// Returns the fingerprint of the certificate's public key.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.public_key)
    }

    /// Whether `time` is within the validity period.
    pub fn is_valid_at(&self, time: OffsetDateTime) -> bool {
        (self.not_before..=self.not_after).contains(&time)
    }

    /// Returns where `time` falls in the validity period.
    pub fn validity_at(&self, time: OffsetDateTime) -> ValidityStatus {
        let validity_period = self.not_after - self.not_before;
        let warning_period = time::Duration::days(30).min(validity_period / 3);
        if time < self.not_before {
            ValidityStatus::NotYetValid
        } else if time > self.not_after {
            ValidityStatus::Expired
        } else if self.not_after - time < warning_period {
            ValidityStatus::Expiring
        } else {
            ValidityStatus::Valid
        }
    }

    /// Whether `authority` signed this certificate, and is named as its issuer.
    ///
    /// The names are compared byte for byte, because Go's TLS library does so.
    pub fn is_issued_by(&self, authority: &Self) -> bool {
        let Ok(leaf) = parse_der(&self.der) else {
            return false;
        };
        let Ok(authority) = parse_der(&authority.der) else {
            return false;
        };
        leaf.issuer().as_raw() == authority.subject().as_raw()
            && leaf.verify_signature(Some(authority.public_key())).is_ok()
    }

    /// Whether each relative distinguished name (RDN) in the subject has one attribute, and no attribute type repeats.
    pub(crate) fn has_simple_subject(&self) -> bool {
        let Ok(parsed) = parse_der(&self.der) else {
            return false;
        };

        let mut seen_types = BTreeSet::new();
        for rdn in parsed.subject().iter() {
            let attributes: Vec<_> = rdn.iter().collect();
            let [attribute] = attributes[..] else {
                return false;
            };
            if !seen_types.insert(attribute.attr_type().to_id_string()) {
                return false;
            }
        }
        true
    }
}

/// What a certificate signing request asks for.
#[derive(Debug, Clone)]
pub struct SigningRequest {
    pub common_names: Vec<String>,
    pub organizations: Vec<String>,
    pub alt_names: BTreeSet<AltName>,
}

impl SigningRequest {
    /// Parses a request in PEM. It fails unless every name in it can be read, so that none goes unseen.
    pub fn from_pem(text: &[u8]) -> Result<Self> {
        let blocks = pem::parse_many(text).map_err(|_| anyhow!("it is not valid PEM"))?;
        let [block] = &blocks[..] else {
            bail!("it is not one PEM block");
        };
        let (_, request) =
            X509CertificationRequest::from_der(block.contents()).map_err(|_| anyhow!("it is damaged"))?;
        let info = &request.certification_request_info;
        ensure!(
            info.attributes().len() <= 1,
            "it has attributes other than its extensions"
        );

        let mut alt_names = BTreeSet::new();
        for extension in request.requested_extensions().into_iter().flatten() {
            match extension {
                ParsedExtension::SubjectAlternativeName(names) => {
                    for name in &names.general_names {
                        alt_names.insert(to_alt_name(name).context("it has a name of an unexpected type")?);
                    }
                }
                ParsedExtension::KeyUsage(_) | ParsedExtension::ExtendedKeyUsage(_) => {}
                _ => bail!("it has an unexpected extension"),
            }
        }
        let to_text = |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().map(str::to_owned);
        Ok(Self {
            common_names: info.subject.iter_common_name().map(to_text).collect::<Result<_, _>>()?,
            organizations: info
                .subject
                .iter_organization()
                .map(to_text)
                .collect::<Result<_, _>>()?,
            alt_names,
        })
    }
}

/// A subject alternative name (SAN).
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum AltName {
    Dns(String),
    Address(IpAddr),
    Uri(String),
}

impl fmt::Display for AltName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(text) | Self::Uri(text) => text.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

/// Where a point in time falls in a certificate's validity period.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValidityStatus {
    NotYetValid,
    Valid,
    /// Less than 30 days remain, and also less than a third of the validity period.
    Expiring,
    Expired,
}

impl ValidityStatus {
    /// Returns the spelling for text and JSON output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotYetValid => "not-yet-valid",
            Self::Valid => "valid",
            Self::Expiring => "expiring",
            Self::Expired => "expired",
        }
    }
}

impl serde::Serialize for ValidityStatus {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Formats a time as RFC 3339, without fractions of a second.
pub fn format_timestamp(time: OffsetDateTime) -> String {
    let time = time.replace_nanosecond(0).unwrap_or(time);
    time.format(&Rfc3339).unwrap_or_else(|_| time.to_string())
}

/// Returns the hash of a DER SubjectPublicKeyInfo, in the `sha256:...` form that kubeadm uses to pin a CA.
pub fn fingerprint(public_key: &[u8]) -> String {
    format!("sha256:{}", sha256_hex(public_key))
}

/// Returns the first PEM block whose label ends in `label`. An error never quotes the input, which may be a key.
pub fn find_pem_block(text: &[u8], label: &str) -> Result<pem::Pem> {
    let blocks = pem::parse_many(text).map_err(|_| anyhow!("its PEM encoding is damaged"))?;
    blocks
        .into_iter()
        .find(|block| block.tag().ends_with(label))
        .with_context(|| format!("it contains no PEM {label}"))
}

fn parse_der(der: &[u8]) -> Result<X509Certificate<'_>> {
    match parse_x509_certificate(der) {
        Ok((_trailing_bytes, certificate)) => Ok(certificate),
        Err(error) => Err(anyhow!("it is not an X.509 certificate: {error}")),
    }
}

fn read_common_name(certificate: &X509Certificate<'_>) -> Option<String> {
    let attribute = certificate.subject().iter_common_name().next()?;
    attribute.as_str().ok().map(str::to_owned)
}

fn read_organizations(certificate: &X509Certificate<'_>) -> Vec<String> {
    let attributes = certificate.subject().iter_organization();
    attributes
        .filter_map(|attribute| attribute.as_str().ok())
        .map(str::to_owned)
        .collect()
}

/// Returns the SANs that are DNS names, IP addresses or URIs. Other types are skipped.
fn read_alt_names(certificate: &X509Certificate<'_>) -> Result<BTreeSet<AltName>> {
    let Some(extension) = certificate.subject_alternative_name()? else {
        return Ok(BTreeSet::new());
    };
    Ok(extension.value.general_names.iter().filter_map(to_alt_name).collect())
}

fn to_alt_name(name: &GeneralName<'_>) -> Option<AltName> {
    match *name {
        GeneralName::DNSName(name) => Some(AltName::Dns(name.to_owned())),
        GeneralName::URI(uri) => Some(AltName::Uri(uri.to_owned())),
        GeneralName::IPAddress(bytes) => address_from_bytes(bytes).map(AltName::Address),
        _ => None,
    }
}

fn address_from_bytes(bytes: &[u8]) -> Option<IpAddr> {
    if let Ok(v4) = <[u8; 4]>::try_from(bytes) {
        return Some(v4.into());
    }
    <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from)
}
