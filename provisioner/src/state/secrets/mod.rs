//! A cluster's CAs, keys and token: made once, and from then on held to the lock.

mod node_certificate;
mod store;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use joinwright_common::diff::is_bootstrap_token;
use joinwright_common::x509::{Certificate, fingerprint, pem_block};
use joinwright_model::names::{EtcdMode, NodeName};
use rcgen::{KeyPair, PublicKeyData};

use super::lock::Lock;
use crate::config::Cluster;
pub use joinwright_common::pki::{Authority, Pair, Subject, read_key};
pub use node_certificate::{ISSUED, Leaf, Purpose};
use store::Store;

const SERVICE_ACCOUNT: &str = "sa";
const TOKEN: &str = "bootstrap-token";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ca {
    Cluster,
    FrontProxy,
    Etcd,
    Agent,
}

impl Ca {
    /// Without its ending. The names are kubeadm's, so that its pki folder can be copied in.
    pub fn file(self) -> &'static str {
        match self {
            Self::Cluster => "ca",
            Self::FrontProxy => "front-proxy-ca",
            Self::Etcd => "etcd/ca",
            Self::Agent => "agent-ca",
        }
    }

    fn common_name(self) -> &'static str {
        match self {
            Self::Cluster => "kubernetes",
            Self::FrontProxy => "front-proxy-ca",
            Self::Etcd => "etcd-ca",
            Self::Agent => "joinwright-agent-ca",
        }
    }
}

pub struct Secrets {
    pub store: Store,
    pub authorities: BTreeMap<Ca, Authority>,
    pub service_account: Pair,
    pub token: String,
    pub fingerprints: BTreeMap<String, String>,
    pub leaves: BTreeMap<(NodeName, Purpose), Leaf>,
}

/// Reads the store. What is missing is made, unless a lock says that it exists somewhere.
struct Opener<'a> {
    store: Store,
    lock: Option<&'a Lock>,
    is_adopted: bool,
    fingerprints: BTreeMap<String, String>,
}

impl Secrets {
    pub fn open(folder: &Path, cluster: &Cluster, lock: Option<&Lock>) -> Result<Self> {
        let mut opener = Opener {
            store: Store::open(folder, &cluster.name)?,
            lock,
            is_adopted: cluster.is_adopted,
            fingerprints: BTreeMap::new(),
        };
        let mut authorities = BTreeMap::new();
        for ca in [Ca::Cluster, Ca::FrontProxy, Ca::Etcd, Ca::Agent] {
            if ca != Ca::Etcd || cluster.etcd.mode() != EtcdMode::External {
                authorities.insert(ca, opener.authority(ca, cluster)?);
            }
        }
        let (service_account, token) = (opener.service_account()?, opener.token()?);
        let Opener {
            store, fingerprints, ..
        } = opener;
        Ok(Self {
            store,
            authorities,
            service_account,
            token,
            fingerprints,
            leaves: BTreeMap::new(),
        })
    }

    pub fn authority(&self, ca: Ca) -> Result<&Authority> {
        self.authorities
            .get(&ca)
            .with_context(|| format!("this cluster has no {}", ca.file()))
    }
}

impl Opener<'_> {
    fn may_make(&self, name: &str) -> Result<()> {
        if self.lock.is_none() {
            let is_ours = name == TOKEN || name.starts_with(Ca::Agent.file());
            anyhow::ensure!(
                is_ours || !self.is_adopted,
                "{} is missing, and an adopted cluster has its own. From a control plane's /etc/kubernetes/pki, copy \
                 the .crt and .key of ca, front-proxy-ca and, unless etcd is external, etcd/ca, and sa.key. An etcd under systemd \
                 keeps its CA elsewhere.",
                self.store.path(name).display()
            );
            return Ok(());
        }
        bail!(
            "{} is missing, and the lock says that this cluster has its secrets already. New ones would not fit its \
             nodes. Get the folder from whoever rendered first, or name it with --secrets. To review a change without \
             secrets, use `render --no-secrets`.",
            self.store.path(name).display()
        )
    }

    fn hold_to_lock(&mut self, name: &str, file: &str, found: String) -> Result<()> {
        if let Some(lock) = self.lock.filter(|lock| lock.authorities.get(name) != Some(&found)) {
            let locked = lock.authorities.get(name).map_or("none", String::as_str);
            bail!(
                "{} is not this cluster's: its fingerprint is {found}, and the lock has {locked}. Restore the right secrets, \
                 or name them with --secrets.",
                self.store.path(file).display()
            );
        }
        self.fingerprints.insert(name.to_owned(), found);
        Ok(())
    }

    fn authority(&mut self, ca: Ca, cluster: &Cluster) -> Result<Authority> {
        let (crt, key) = (format!("{}.crt", ca.file()), format!("{}.key", ca.file()));
        let files = match (self.store.read(&crt)?, self.store.read(&key)?) {
            (Some(public), Some(private)) => Pair { public, private },
            (Some(public), None) => {
                // A render that was killed between the two files has left the key staged.
                let Some(private) = self.store.recover(&key, |staged| is_key_of(&public, staged))? else {
                    return Err(self
                        .store
                        .bad(&crt, format!("{key} is missing, and joinwright must sign with it")));
                };
                Pair { public, private }
            }
            (None, Some(_)) => return Err(self.store.bad(&key, format!("{crt} is missing"))),
            (None, None) => {
                self.may_make(&crt)?;
                let files = Authority::make(ca.common_name(), cluster.ca_validity)?;
                self.store.write(&crt, files.public.clone());
                self.store.write(&key, files.private.clone());
                files
            }
        };
        let signer = read_key(&files.private).map_err(|error| self.store.bad(&key, error))?;
        let authority = Authority::new(files, signer).map_err(|error| self.store.bad(&crt, error))?;
        self.hold_to_lock(ca.file(), &crt, authority.certificate.fingerprint())?;
        Ok(authority)
    }

    fn service_account(&mut self) -> Result<Pair> {
        let (key_file, public_file) = (format!("{SERVICE_ACCOUNT}.key"), format!("{SERVICE_ACCOUNT}.pub"));
        let public = self.store.read(&public_file)?;
        let private = match self.store.read(&key_file)? {
            Some(private) => private,
            None if public.is_some() => return Err(self.store.bad(&public_file, format!("{key_file} is missing"))),
            None => {
                self.may_make(&key_file)?;
                let private = KeyPair::generate()?.serialize_pem().into_bytes();
                self.store.write(&key_file, private.clone());
                private
            }
        };
        let key = read_key(&private).map_err(|error| self.store.bad(&key_file, error))?;
        let public = public.unwrap_or_else(|| {
            self.store.write(&public_file, key.public_key_pem());
            key.public_key_pem().into_bytes()
        });
        if pem_block(&public, "PRIVATE KEY").is_ok() {
            return Err(self.store.bad(
                &public_file,
                "it holds a private key, and every user of a node may read it",
            ));
        }
        if !pem_block(&public, "PUBLIC KEY").is_ok_and(|block| block.contents() == key.subject_public_key_info()) {
            return Err(self.store.bad(
                &public_file,
                format!("it is not the public key of {key_file}. Remove it to have it made"),
            ));
        }
        self.hold_to_lock(SERVICE_ACCOUNT, &key_file, fingerprint(&key.subject_public_key_info()))?;
        Ok(Pair { public, private })
    }

    fn token(&mut self) -> Result<String> {
        let Some(stored) = self.store.read(TOKEN)? else {
            self.may_make(TOKEN)?;
            let token = new_token()?;
            self.store.write(TOKEN, format!("{token}\n"));
            return Ok(token);
        };
        let token = crate::yaml::decode(&stored).unwrap_or_default().trim().to_owned();
        if !is_bootstrap_token(&token) {
            return Err(self.store.bad(
                TOKEN,
                "a token is 6 characters, a dot and 16 more, all from a-z and 0-9",
            ));
        }
        Ok(token)
    }
}

fn is_key_of(certificate: &[u8], key: &[u8]) -> bool {
    match (Certificate::from_pem(certificate), read_key(key)) {
        (Ok(certificate), Ok(key)) => certificate.public_key == key.subject_public_key_info(),
        _ => false,
    }
}

fn new_token() -> Result<String> {
    // Bytes past the last whole multiple of 36 would favour the first characters.
    let fair = joinwright_common::pki::random::<128>()?
        .into_iter()
        .filter(|byte| *byte < 252);
    let text: String = fair
        .filter_map(|byte| char::from_digit(u32::from(byte % 36), 36))
        .take(22)
        .collect();
    let (id, secret) = text
        .split_at_checked(6)
        .filter(|_| text.len() == 22)
        .ok_or_else(|| anyhow!("too few random bytes"))?;
    Ok(format!("{id}.{secret}"))
}
