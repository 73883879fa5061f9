//! The one lock on changes of membership: a key in etcd, under a lease that ends if its holder dies.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::etcd::gateway::{Gateway, Lease};

const KEY: &str = "/joinwright/membership-lock";
const FORMAT: u32 = 1;
const LIFETIME: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(2);

/// The key's value. One that cannot be read still holds the lock.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Holder {
    format: u32,
    pub node: String,
    pub is_joining: bool,
}

impl Holder {
    pub fn new(node: &str, is_joining: bool) -> Self {
        Self {
            format: FORMAT,
            node: node.to_owned(),
            is_joining,
        }
    }

    pub fn current(gateway: &Gateway) -> Result<Option<Self>> {
        let entry = gateway.get(KEY, None).context("cannot read the membership lock")?;
        Ok(entry.map(|(value, _)| serde_json::from_slice(&value).unwrap_or_default()))
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let node = if self.node.is_empty() { "someone" } else { &self.node };
        write!(
            formatter,
            "{node} holds the lock {KEY}, {}",
            if self.is_joining {
                "to join"
            } else {
                "to change the members"
            }
        )
    }
}

pub struct Lock {
    gateway: Gateway,
    lease: Arc<Lease>,
    /// Dropping it ends the renewals.
    _renewing: mpsc::Sender<()>,
}

impl Lock {
    /// One attempt. The inner error is whoever has it.
    pub fn take(gateway: Gateway, holder: &Holder) -> Result<Result<Self, Holder>> {
        if let Some(other) = Holder::current(&gateway)? {
            return Ok(Err(other));
        }
        let cannot = "cannot take the membership lock";
        let (lease, (sender, ended)) = (Arc::new(gateway.grant(LIFETIME).context(cannot)?), mpsc::channel());
        let lock = Self {
            gateway: gateway.clone(),
            lease: lease.clone(),
            _renewing: sender,
        };
        std::thread::Builder::new().spawn(move || {
            while ended.recv_timeout(RENEWAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                // `is_held` finds out if too many have failed.
                let _ = gateway.renew(&lease);
            }
        })?;
        lock.gateway
            .put_if_absent(KEY, &serde_json::to_string(holder)?, &lock.lease)
            .context(cannot)?;
        Ok(if lock.is_held()? {
            Ok(lock)
        } else {
            Err(Holder::current(&lock.gateway)?.unwrap_or_default())
        })
    }

    /// To be asked just before each change.
    pub fn is_held(&self) -> Result<bool> {
        let entry = self
            .gateway
            .get(KEY, Some(&self.lease))
            .context("cannot read the membership lock")?;
        Ok(entry.is_some_and(|(_, is_ours)| is_ours))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // If this fails, the lease runs out.
        let _ = self.gateway.revoke(&self.lease);
    }
}
