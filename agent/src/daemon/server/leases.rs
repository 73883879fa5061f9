//! Tells whether a Node's lease is still being renewed.
//!
//! A lease's `renewTime` comes from its holder's clock, which may be wrong. So only a change of that value counts, and
//! time is measured on this host's monotonic clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::kube::objects::Lease;

/// A lease's `renewTime`, and when this host first saw that value.
struct LastRenewal {
    renew_time: String,
    first_seen_at: Instant,
}

/// The last renewal of each lease that was looked up, by node name. Clones share the same data.
#[derive(Clone, Default)]
pub struct LeaseTracker(Arc<Mutex<BTreeMap<String, LastRenewal>>>);

impl LeaseTracker {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, LastRenewal>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records the lease as read at `now`, and returns for how long it is known not to have been renewed.
    pub fn observe(&self, node_name: &str, lease: &Lease, now: Instant) -> Duration {
        if lease.renew_time.is_empty() {
            return Duration::MAX;
        }

        let mut renewals = self.lock();
        if let Some(last) = renewals.get(node_name)
            && last.renew_time == lease.renew_time
        {
            return now.saturating_duration_since(last.first_seen_at);
        }

        let renewal = LastRenewal {
            renew_time: lease.renew_time.clone(),
            first_seen_at: now,
        };
        renewals.insert(node_name.to_owned(), renewal);
        Duration::ZERO
    }

    /// Forgets the nodes for which `keep` returns false. The names of a pool's nodes are never used again.
    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        self.lock().retain(|name, _| keep(name));
    }

    /// Forgets a node's last renewal, so that the time without a renewal counts from zero again.
    ///
    /// Call it when the API server is down, because even a running kubelet cannot renew its lease then.
    pub fn forget(&self, node_name: &str) {
        self.lock().remove(node_name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_the_renew_time_counts() {
        let tracker = LeaseTracker::default();
        let start = Instant::now();
        let seconds_unrenewed = |node_name: &str, renew_time: &str, second: u64| {
            let lease = Lease {
                renew_time: renew_time.into(),
                ..Lease::default()
            };
            let now = start + Duration::from_secs(second);
            tracker.observe(node_name, &lease, now).as_secs()
        };

        // One node's clock is far ahead, and the other's is far behind.
        assert_eq!(seconds_unrenewed("fast", "2999-01-01T00:00:00Z", 0), 0);
        assert_eq!(seconds_unrenewed("slow", "1999-01-01T00:00:00Z", 0), 0);
        assert_eq!(seconds_unrenewed("fast", "2999-01-01T00:00:00Z", 50), 50);
        assert_eq!(seconds_unrenewed("slow", "1999-01-01T00:00:50Z", 50), 0);

        tracker.forget("fast");
        assert_eq!(seconds_unrenewed("fast", "2999-01-01T00:00:00Z", 60), 0);
        assert_eq!(seconds_unrenewed("never renewed", "", 0), u64::MAX);
    }
}
