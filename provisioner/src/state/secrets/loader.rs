//! Loads the secrets that the whole cluster shares: the CAs, the service-account key and the bootstrap token.
//!
//! The first render creates those that are missing. It records the fingerprints of the CAs and the service-account key
//! in the lock file, `cluster.lock`. From then on, every secret must exist, and the fingerprints must match.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use joinwright_common::diff::is_bootstrap_token;
use joinwright_common::pki::{self, CertificateAuthority, PemPair, generate_key, parse_private_key};
use joinwright_common::x509::{Certificate, find_pem_block, fingerprint};
use rcgen::{KeyPair, PublicKeyData};

use super::ca::Ca;
use super::store::SecretStore;
use crate::config::Cluster;
use crate::state::lock::LockFile;
use crate::yaml;

/// The name under which the lock file records the service-account key.
const SERVICE_ACCOUNT: &str = "sa";
const SERVICE_ACCOUNT_KEY_FILE: &str = "sa.key";
const SERVICE_ACCOUNT_PUBLIC_FILE: &str = "sa.pub";
const TOKEN_FILE: &str = "bootstrap-token";

/// Loads or creates each shared secret, and collects their fingerprints.
pub struct SecretLoader<'a> {
    pub store: &'a mut SecretStore,
    pub cluster: &'a Cluster,
    /// `None` at the first render.
    pub lock: Option<&'a LockFile>,
    /// The fingerprints of what has been loaded so far.
    pub fingerprints: BTreeMap<String, String>,
}

impl SecretLoader<'_> {
    /// Loads a CA's certificate and key, or creates them.
    pub fn load_ca(&mut self, ca: Ca) -> Result<CertificateAuthority> {
        let validity = self.cluster.ca_validity;
        self.load_or_generate_ca(ca, || CertificateAuthority::generate(ca.common_name(), validity))
    }

    /// Loads or creates the pools' CA. Returns `None` if the cluster has never had a pool.
    ///
    /// Unlike the other CAs, it is created by the first render that has a pool.
    pub fn load_pool_ca(&mut self, agent_ca: &CertificateAuthority) -> Result<Option<CertificateAuthority>> {
        let stem = Ca::Pool.file_stem();
        let lock = self.lock;
        self.lock = lock.filter(|lock| lock.authorities.contains_key(stem));
        let mut pool_ca = None;
        if self.lock.is_some() || !self.cluster.pools.is_empty() {
            let generate = || agent_ca.generate_intermediate(Ca::Pool.common_name());
            let authority = self.load_or_generate_ca(Ca::Pool, generate)?;
            let certificate = &authority.certificate;
            // The agents recognise this CA by its name.
            if !certificate.is_issued_by(&agent_ca.certificate) || certificate.common_name != Ca::Pool.common_name() {
                let problem = "it is not the CA that joinwright has made below agent-ca";
                return Err(self.store.file_error(&format!("{stem}.crt"), problem));
            }
            pool_ca = Some(authority);
        }
        self.lock = lock;
        Ok(pool_ca)
    }

    fn load_or_generate_ca(
        &mut self,
        ca: Ca,
        generate: impl FnOnce() -> Result<PemPair>,
    ) -> Result<CertificateAuthority> {
        let cert_file = format!("{}.crt", ca.file_stem());
        let key_file = format!("{}.key", ca.file_stem());
        let files = match (self.store.read(&cert_file)?, self.store.read(&key_file)?) {
            (Some(public), Some(private)) => PemPair { public, private },
            (Some(public), None) => {
                // A render that was killed between writing the two files has left the key in a temporary file.
                let Some(private) = self
                    .store
                    .recover_interrupted_write(&key_file, |key| is_key_of(&public, key))?
                else {
                    let problem = format!("{key_file} is missing, and joinwright needs it to sign certificates");
                    return Err(self.store.file_error(&cert_file, problem));
                };
                PemPair { public, private }
            }
            (None, Some(_)) => return Err(self.store.file_error(&key_file, format!("{cert_file} is missing"))),
            (None, None) => {
                self.check_may_create(&cert_file)?;
                let files = generate()?;
                self.store.write(&cert_file, files.public.clone());
                self.store.write(&key_file, files.private.clone());
                files
            }
        };

        let key = parse_private_key(&files.private).map_err(|error| self.store.file_error(&key_file, error))?;
        let authority =
            CertificateAuthority::new(files, key).map_err(|error| self.store.file_error(&cert_file, error))?;
        self.check_and_record_fingerprint(ca.file_stem(), &cert_file, authority.certificate.fingerprint())?;
        Ok(authority)
    }

    /// Loads the key pair that signs service-account tokens, or creates it.
    pub fn load_service_account_key(&mut self) -> Result<PemPair> {
        let stored_public = self.store.read(SERVICE_ACCOUNT_PUBLIC_FILE)?;
        let private = match self.store.read(SERVICE_ACCOUNT_KEY_FILE)? {
            Some(private) => private,
            None if stored_public.is_some() => {
                let problem = format!("{SERVICE_ACCOUNT_KEY_FILE} is missing");
                return Err(self.store.file_error(SERVICE_ACCOUNT_PUBLIC_FILE, problem));
            }
            None => {
                self.check_may_create(SERVICE_ACCOUNT_KEY_FILE)?;
                let private = generate_key()?.serialize_pem().into_bytes();
                self.store.write(SERVICE_ACCOUNT_KEY_FILE, private.clone());
                private
            }
        };
        let key =
            parse_private_key(&private).map_err(|error| self.store.file_error(SERVICE_ACCOUNT_KEY_FILE, error))?;

        let public = match stored_public {
            Some(public) => public,
            None => {
                let public = key.public_key_pem().into_bytes();
                self.store.write(SERVICE_ACCOUNT_PUBLIC_FILE, public.clone());
                public
            }
        };
        check_service_account_public_key(&public, &key)
            .map_err(|error| self.store.file_error(SERVICE_ACCOUNT_PUBLIC_FILE, error))?;

        let key_fingerprint = fingerprint(&key.subject_public_key_info());
        self.check_and_record_fingerprint(SERVICE_ACCOUNT, SERVICE_ACCOUNT_KEY_FILE, key_fingerprint)?;
        Ok(PemPair { public, private })
    }

    /// Loads the token for `kubeadm join`, or creates it.
    pub fn load_bootstrap_token(&mut self) -> Result<String> {
        let Some(stored) = self.store.read(TOKEN_FILE)? else {
            self.check_may_create(TOKEN_FILE)?;
            let token = generate_bootstrap_token()?;
            self.store.write(TOKEN_FILE, format!("{token}\n"));
            return Ok(token);
        };
        let token = yaml::decode_utf8_or_utf16(&stored)
            .unwrap_or_default()
            .trim()
            .to_owned();
        if !is_bootstrap_token(&token) {
            let problem = "a token is 6 characters, a dot and 16 more, all from a-z and 0-9";
            return Err(self.store.file_error(TOKEN_FILE, problem));
        }
        Ok(token)
    }

    /// Fails if the missing `file` must not be created, because the cluster already uses that secret. This is so after
    /// the first render, and in an adopted cluster, which was set up without joinwright.
    fn check_may_create(&self, file: &str) -> Result<()> {
        let path = self.store.path(file);
        if self.lock.is_some() {
            bail!(
                "{} is missing, and the lock file says that this cluster has its secrets already. New ones would not \
                 match its nodes. Get the secrets folder from whoever rendered first, or name it with --secrets. To \
                 review a change without secrets, use `render --no-secrets`.",
                path.display()
            );
        }
        let is_used_only_by_joinwright =
            file == TOKEN_FILE || [Ca::Agent, Ca::Pool].iter().any(|ca| file.starts_with(ca.file_stem()));
        if self.cluster.is_adopted && !is_used_only_by_joinwright {
            bail!(
                "{} is missing, and an adopted cluster has its own. Copy these from /etc/kubernetes/pki on a control \
                 plane: ca.crt, ca.key, front-proxy-ca.crt, front-proxy-ca.key and sa.key. Unless etcd is external, \
                 copy etcd/ca.crt and etcd/ca.key too; an etcd under systemd keeps its CA in another folder.",
                path.display()
            );
        }
        Ok(())
    }

    /// Records the fingerprint `actual` under `name`. Fails if there is a lock file and it does not have that
    /// fingerprint. `file` is for the message.
    fn check_and_record_fingerprint(&mut self, name: &str, file: &str, actual: String) -> Result<()> {
        if let Some(lock) = self.lock {
            let expected = lock.authorities.get(name);
            ensure!(
                expected == Some(&actual),
                "{} does not belong to this cluster: its fingerprint is {actual}, and the lock file has {}. Restore \
                 the right secrets, or name their folder with --secrets.",
                self.store.path(file).display(),
                expected.map_or("none", String::as_str)
            );
        }
        self.fingerprints.insert(name.to_owned(), actual);
        Ok(())
    }
}

/// Checks that `public_pem` holds the public half of `key`, and no private key.
fn check_service_account_public_key(public_pem: &[u8], key: &KeyPair) -> Result<()> {
    if find_pem_block(public_pem, "PRIVATE KEY").is_ok() {
        bail!("it holds a private key, and would be installed readable by every user of a control plane");
    }
    let matches =
        find_pem_block(public_pem, "PUBLIC KEY").is_ok_and(|block| block.contents() == key.subject_public_key_info());
    if !matches {
        bail!("it is not the public key of {SERVICE_ACCOUNT_KEY_FILE}. Remove it, and render again to recreate it");
    }
    Ok(())
}

fn is_key_of(certificate_pem: &[u8], key_pem: &[u8]) -> bool {
    match (Certificate::from_pem(certificate_pem), parse_private_key(key_pem)) {
        (Ok(certificate), Ok(key)) => certificate.public_key == key.subject_public_key_info(),
        _ => false,
    }
}

/// Generates a token in kubeadm's format: an id, a dot and a secret, all from a-z and 0-9.
fn generate_bootstrap_token() -> Result<String> {
    const ID_LENGTH: usize = 6;
    const SECRET_LENGTH: usize = 16;
    /// The 26 letters and the 10 digits.
    const ALPHABET_SIZE: u8 = 36;
    /// The largest multiple of `ALPHABET_SIZE` that fits in a byte.
    const UNBIASED_BYTE_LIMIT: u8 = 252;
    /// Far more than the token needs, because some bytes are discarded.
    const RANDOM_BYTE_COUNT: usize = 128;

    let characters: String = pki::random_bytes::<RANDOM_BYTE_COUNT>()?
        .into_iter()
        // Higher bytes would make the first few characters of the alphabet more likely than the rest.
        .filter(|byte| *byte < UNBIASED_BYTE_LIMIT)
        .filter_map(|byte| char::from_digit(u32::from(byte % ALPHABET_SIZE), u32::from(ALPHABET_SIZE)))
        .take(ID_LENGTH + SECRET_LENGTH)
        .collect();
    ensure!(characters.len() == ID_LENGTH + SECRET_LENGTH, "too few random bytes");
    let (id, secret) = characters.split_at(ID_LENGTH);
    Ok(format!("{id}.{secret}"))
}
