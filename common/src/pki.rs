//! Creates certificate authorities, and issues certificates with them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use joinwright_model::names::ROLE_URI_PREFIX;
use joinwright_model::plan::ClusterNode;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use time::OffsetDateTime;

use crate::x509::{AltName, Certificate, find_pem_block, format_timestamp};

/// How long before its creation a certificate becomes valid. As in kubeadm, this allows for clocks that run behind.
pub const BACKDATING: Duration = Duration::from_secs(300);

/// A certificate or public key together with its private key, both in PEM.
#[derive(Clone)]
pub struct PemPair {
    pub public: Vec<u8>,
    pub private: Vec<u8>,
}

/// The identity that a new certificate is issued for.
pub struct Subject {
    pub common_name: String,
    pub organization: Option<&'static str>,
    pub alt_names: BTreeSet<AltName>,
    /// Whether the certificate is valid for server authentication, in addition to client authentication.
    pub is_server: bool,
}

impl Subject {
    /// The identity of a node's agent: the node's name, addresses and roles.
    pub fn for_agent(node: &ClusterNode) -> Self {
        let mut alt_names = BTreeSet::from([AltName::Dns(node.name.to_string())]);
        alt_names.extend(node.addresses.iter().map(AltName::Address));
        for role in node.roles.iter() {
            alt_names.insert(AltName::Uri(format!("{ROLE_URI_PREFIX}{role}")));
        }
        Self {
            common_name: node.name.to_string(),
            organization: None,
            alt_names,
            is_server: true,
        }
    }
}

/// Returns cryptographically secure random bytes.
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("cannot get random numbers from the operating system"))?;
    Ok(bytes)
}

/// Generates a private key on the curve P-256. rcgen's default, P-384, makes each signature and TLS handshake several
/// times slower.
pub fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// Parses a PEM private key in PKCS#8, PKCS#1 or SEC1 format. An error never quotes the key.
pub fn parse_private_key(pem: &[u8]) -> Result<KeyPair> {
    let block = find_pem_block(pem, "PRIVATE KEY")?;
    if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
        bail!("the key is encrypted, and kubeadm cannot ask for a passphrase. Decrypt it with `openssl pkey`");
    }
    match KeyPair::try_from(block.contents()) {
        Ok(key) if key.algorithm() != &rcgen::PKCS_ED25519 => Ok(key),
        _ => bail!("it is not an RSA key of 2048 bits or more, or an ECDSA key on a NIST curve"),
    }
}

/// A CA whose private key is loaded, so that it can issue certificates.
pub struct CertificateAuthority {
    /// The CA's certificate and key, as they are stored.
    pub files: PemPair,
    pub certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

impl CertificateAuthority {
    /// Generates the key and the self-signed certificate for a new CA.
    pub fn generate(common_name: &str, validity: Duration) -> Result<PemPair> {
        let key = generate_key()?;
        let mut parameters = base_parameters(common_name, validity)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        Ok(PemPair {
            public: parameters.self_signed(&key)?.pem().into(),
            private: key.serialize_pem().into(),
        })
    }

    /// Generates an intermediate CA, which expires together with this one and can sign no further CA.
    pub fn generate_intermediate(&self, common_name: &str) -> Result<PemPair> {
        let key = generate_key()?;
        let mut parameters = base_parameters(common_name, Duration::ZERO)?;
        parameters.not_after = self.certificate.not_after;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        parameters.use_authority_key_identifier_extension = self.certificate.has_key_identifier;
        Ok(PemPair {
            public: parameters.signed_by(&key, &self.issuer)?.pem().into(),
            private: key.serialize_pem().into(),
        })
    }

    /// Loads a CA, and checks that joinwright can sign with it. `key` is the parsed form of `files.private`.
    ///
    /// An error is about the certificate, and the caller adds that file's name.
    pub fn new(files: PemPair, key: KeyPair) -> Result<Self> {
        let certificate = Certificate::from_pem(&files.public)?;
        ensure!(certificate.may_sign_certificates, "it is not a CA's certificate");
        ensure!(
            certificate.public_key == key.subject_public_key_info(),
            "it does not match the CA's private key"
        );
        // A private key in this file would leak, because the file is copied to every node.
        ensure!(
            find_pem_block(&files.public, "PRIVATE KEY").is_err(),
            "it also contains a private key. Leave only certificates in it"
        );
        // If a part of the subject repeats, rcgen writes a different issuer name, so no certificate chain would verify.
        ensure!(
            certificate.has_simple_subject(),
            "a part of its subject, such as OU or DC, repeats, which is not supported"
        );

        let issuer = Issuer::from_ca_cert_der(&certificate.der.as_slice().into(), key)?;
        Ok(Self {
            files,
            certificate,
            issuer,
        })
    }

    /// Issues a certificate for `key`, and returns it together with that key.
    pub fn issue(&self, subject: &Subject, key: &KeyPair, validity: Duration) -> Result<PemPair> {
        Ok(PemPair {
            public: self.sign_public_key(subject, key, validity)?.into(),
            private: key.serialize_pem().into(),
        })
    }

    /// Issues a certificate for a public key, and returns it in PEM. It expires no later than the CA.
    pub fn sign_public_key(&self, subject: &Subject, key: &impl PublicKeyData, validity: Duration) -> Result<String> {
        let ca = &self.certificate;
        ensure!(
            ca.is_valid_at(OffsetDateTime::now_utc()),
            "the CA {} is valid only from {} to {}, so it cannot sign now",
            ca.common_name,
            format_timestamp(ca.not_before),
            format_timestamp(ca.not_after)
        );

        let mut parameters = base_parameters(&subject.common_name, validity)?;
        parameters.not_after = parameters.not_after.min(ca.not_after);
        if let Some(organization) = subject.organization {
            parameters
                .distinguished_name
                .push(DnType::OrganizationName, organization);
        }
        for name in &subject.alt_names {
            parameters.subject_alt_names.push(to_san(name)?);
        }

        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.use_authority_key_identifier_extension = ca.has_key_identifier;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if subject.is_server {
            parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        Ok(parameters.signed_by(key, &self.issuer)?.pem())
    }
}

/// Returns the parameters that every certificate has: a common name, a random serial number and a validity period.
fn base_parameters(common_name: &str, validity: Duration) -> Result<CertificateParams> {
    let now = OffsetDateTime::now_utc();
    let mut serial = random_bytes::<16>()?;
    // The top two bits are 01, so that the number is positive and always 16 bytes long.
    serial[0] = (serial[0] & 0x3f) | 0x40;

    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.serial_number = Some(SerialNumber::from_slice(&serial));
    parameters.not_before = now - BACKDATING;
    parameters.not_after = now + validity;
    Ok(parameters)
}

fn to_san(name: &AltName) -> Result<SanType> {
    Ok(match name {
        AltName::Dns(name) => SanType::DnsName(name.as_str().try_into()?),
        AltName::Uri(uri) => SanType::URI(uri.as_str().try_into()?),
        AltName::Address(address) => SanType::IpAddress(*address),
    })
}
