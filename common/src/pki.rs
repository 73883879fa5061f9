//! Making keys and certificates.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use time::OffsetDateTime;

use crate::x509::{AltName, Certificate, date, pem_block};

/// As kubeadm does, for hosts whose clocks run a little behind.
pub const BACKDATING: Duration = Duration::from_secs(300);

/// The PEM files of a certificate, or a public key, and its private key.
#[derive(Clone)]
pub struct Pair {
    pub public: Vec<u8>,
    pub private: Vec<u8>,
}

/// Whom a certificate is for.
pub struct Subject {
    pub common_name: String,
    pub organization: Option<&'static str>,
    pub alt_names: BTreeSet<AltName>,
    /// Every certificate may be a client's; this one may be a server's too.
    pub serves: bool,
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}

/// Takes PKCS#8, PKCS#1 and SEC1. Errors never quote the key.
pub fn read_key(pem: &[u8]) -> Result<KeyPair> {
    let block = pem_block(pem, "PRIVATE KEY")?;
    if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
        bail!("the key is encrypted, and kubeadm cannot ask for a passphrase. Decrypt it with `openssl pkey`");
    }
    match KeyPair::try_from(block.contents()) {
        Ok(key) if key.algorithm() != &rcgen::PKCS_ED25519 => Ok(key),
        _ => bail!("it is not an RSA key of 2048 bits or more, or an ECDSA key on a NIST curve"),
    }
}

fn parameters(common_name: &str, validity: Duration) -> Result<CertificateParams> {
    let now = OffsetDateTime::now_utc();
    let mut serial = random::<16>()?;
    serial[0] = serial[0] & 0x3f | 0x40;
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.serial_number = Some(SerialNumber::from_slice(&serial));
    parameters.not_before = now - BACKDATING;
    parameters.not_after = now + validity;
    Ok(parameters)
}

pub struct Authority {
    pub files: Pair,
    pub certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn make(common_name: &str, validity: Duration) -> Result<Pair> {
        let key = KeyPair::generate()?;
        let mut parameters = parameters(common_name, validity)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        Ok(Pair {
            public: parameters.self_signed(&key)?.pem().into(),
            private: key.serialize_pem().into(),
        })
    }

    pub fn new(files: Pair, key: KeyPair) -> Result<Self> {
        let certificate = Certificate::from_pem(&files.public)?;
        ensure!(certificate.may_sign_certificates, "it is not a CA's certificate");
        ensure!(
            certificate.public_key == key.subject_public_key_info(),
            "it does not belong to the key beside it"
        );
        // This file goes to every node.
        ensure!(
            pem_block(&files.public, "PRIVATE KEY").is_err(),
            "it holds a private key too. Leave only certificates in it"
        );
        // rcgen would write such an issuer differently, and no chain would verify.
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

    pub fn issue(&self, subject: &Subject, key: &KeyPair, validity: Duration) -> Result<Pair> {
        Ok(Pair {
            public: self.certify(subject, key, validity)?.into(),
            private: key.serialize_pem().into(),
        })
    }

    /// In PEM. The certificate ends with the CA at the latest.
    pub fn certify(&self, subject: &Subject, key: &impl PublicKeyData, validity: Duration) -> Result<String> {
        let Certificate {
            common_name,
            not_before,
            not_after,
            ..
        } = &self.certificate;
        ensure!(
            self.certificate.is_valid_at(OffsetDateTime::now_utc()),
            "the CA {common_name} is valid only from {} to {}, so it cannot sign now",
            date(*not_before),
            date(*not_after)
        );
        let mut parameters = parameters(&subject.common_name, validity)?;
        parameters.not_after = parameters.not_after.min(*not_after);
        if let Some(organization) = subject.organization {
            parameters
                .distinguished_name
                .push(DnType::OrganizationName, organization);
        }
        for name in &subject.alt_names {
            parameters.subject_alt_names.push(match name {
                AltName::Dns(name) => SanType::DnsName(name.as_str().try_into()?),
                AltName::Uri(uri) => SanType::URI(uri.as_str().try_into()?),
                AltName::Address(address) => SanType::IpAddress(*address),
            });
        }
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.use_authority_key_identifier_extension = self.certificate.has_key_identifier;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        parameters
            .extended_key_usages
            .extend(subject.serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        Ok(parameters.signed_by(key, &self.issuer)?.pem())
    }
}
