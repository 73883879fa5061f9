//! The lock that allows one membership change at a time in the whole cluster.
//!
//! The lock is a key in etcd. The key is attached to a lease, so it disappears if its holder dies.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::etcd::gateway::{Gateway, LeaseId, StoredValue};

const LOCK_KEY: &str = "/joinwright/membership-lock";
/// The version of the JSON that is stored under the key.
const FORMAT_VERSION: u32 = 1;
const LEASE_TTL: Duration = Duration::from_secs(15);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const CANNOT_ACQUIRE: &str = "cannot take the membership lock";

/// The change for which the lock is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockPurpose {
    Join,
    Removal,
    /// No member may come or go while another restarts.
    Restart,
}

/// Who holds the lock, and why. This is the key's value.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LockHolder {
    format: u32,
    /// The holder's node name. Empty if it is not known.
    node: String,
    pub is_joining: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_restarting: bool,
}

impl LockHolder {
    pub fn new(node_name: &str, purpose: LockPurpose) -> Self {
        Self {
            format: FORMAT_VERSION,
            node: node_name.to_owned(),
            is_joining: purpose == LockPurpose::Join,
            is_restarting: purpose == LockPurpose::Restart,
        }
    }

    /// Reads the current holder, or `None` if the lock is free. An unreadable value gives a holder without a name.
    pub fn read(gateway: &Gateway) -> Result<Option<Self>> {
        let value = read_lock_key(gateway)?;
        Ok(value.map(|value| serde_json::from_slice(&value.bytes).unwrap_or_default()))
    }
}

impl fmt::Display for LockHolder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = if self.node.is_empty() { "someone" } else { &self.node };
        let purpose = if self.is_joining {
            "join"
        } else if self.is_restarting {
            "restart its member"
        } else {
            "change the members"
        };
        write!(formatter, "{node} holds the lock {LOCK_KEY}, to {purpose}")
    }
}

/// The membership lock, held by this process. A thread renews its lease until this value is dropped.
pub struct MembershipLock {
    gateway: Gateway,
    lease: Arc<LeaseId>,
    /// Nothing is sent on this channel. Dropping it stops the thread that renews the lease.
    _stop_renewals: mpsc::Sender<()>,
}

impl MembershipLock {
    /// Tries once to take the lock for `holder`. The inner error is whoever holds it instead.
    pub fn try_acquire(gateway: Gateway, holder: &LockHolder) -> Result<Result<Self, LockHolder>> {
        if let Some(current_holder) = LockHolder::read(&gateway)? {
            return Ok(Err(current_holder));
        }

        let lease = Arc::new(gateway.grant_lease(LEASE_TTL).context(CANNOT_ACQUIRE)?);
        let (stop_sender, stop_receiver) = mpsc::channel();
        // Dropping `lock` revokes the lease. It is built before the key is written, so that every early return does so.
        let lock = Self {
            gateway: gateway.clone(),
            lease: lease.clone(),
            _stop_renewals: stop_sender,
        };
        thread::Builder::new().spawn(move || renew_until_stopped(&gateway, &lease, &stop_receiver))?;

        lock.gateway
            .put_if_absent(LOCK_KEY, &serde_json::to_string(holder)?, &lock.lease)
            .context(CANNOT_ACQUIRE)?;
        if lock.is_held()? {
            return Ok(Ok(lock));
        }

        // Another process wrote the key first.
        let current_holder = LockHolder::read(&lock.gateway)?.unwrap_or_default();
        Ok(Err(current_holder))
    }

    /// Asks etcd whether this process still holds the lock. Call it just before each change.
    pub fn is_held(&self) -> Result<bool> {
        let current_lease = read_lock_key(&self.gateway)?.and_then(|value| value.lease);
        Ok(current_lease.is_some_and(|lease| lease == *self.lease))
    }
}

impl Drop for MembershipLock {
    fn drop(&mut self) {
        // If this fails, the lease expires by itself.
        let _ = self.gateway.revoke_lease(&self.lease);
    }
}

fn read_lock_key(gateway: &Gateway) -> Result<Option<StoredValue>> {
    gateway.get(LOCK_KEY).context("cannot read the membership lock")
}

fn renew_until_stopped(gateway: &Gateway, lease: &LeaseId, stop: &mpsc::Receiver<()>) {
    while stop.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        // If too many renewals fail, the lease expires, and `is_held` finds that out.
        let _ = gateway.renew_lease(lease);
    }
}
