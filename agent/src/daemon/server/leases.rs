//! Tells whether a Node's lease is still being renewed.
//!
//! A lease's date comes from its holder's clock, which may be wrong. So only a change of the date counts, and time is
//! measured on this host's monotonic clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::kube::api::nodes::Lease;

/// The date in a lease, and when this host first saw that date.
struct LastChange {
    renewed: String,
    seen: Instant,
}

/// By node name. Only planned nodes are looked up, which bounds it.
#[derive(Clone, Default)]
pub struct LeaseTracker(Arc<Mutex<BTreeMap<String, LastChange>>>);

impl LeaseTracker {
    fn changes(&self) -> MutexGuard<'_, BTreeMap<String, LastChange>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records the lease as read at `now`, and returns for how long it is known not to have been renewed.
    pub fn observe(&self, node: &str, lease: &Lease, now: Instant) -> Duration {
        if lease.renewed.is_empty() {
            return Duration::MAX;
        }
        let mut changes = self.changes();
        if let Some(last) = changes.get(node).filter(|last| last.renewed == lease.renewed) {
            return now.saturating_duration_since(last.seen);
        }
        changes.insert(
            node.to_owned(),
            LastChange {
                renewed: lease.renewed.clone(),
                seen: now,
            },
        );
        Duration::ZERO
    }

    /// Starts the count again. While the API server is down, even a running kubelet cannot renew.
    pub fn forget(&self, node: &str) {
        self.changes().remove(node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_the_date_counts() {
        let tracker = LeaseTracker::default();
        let start = Instant::now();
        let unchanged_for = |node: &str, renewed: &str, second: u64| {
            let lease = Lease {
                renewed: renewed.into(),
                ..Lease::default()
            };
            tracker
                .observe(node, &lease, start + Duration::from_secs(second))
                .as_secs()
        };
        assert_eq!(unchanged_for("fast", "2999-01-01T00:00:00Z", 0), 0);
        assert_eq!(unchanged_for("slow", "1999-01-01T00:00:00Z", 0), 0);
        assert_eq!(unchanged_for("fast", "2999-01-01T00:00:00Z", 50), 50);
        assert_eq!(unchanged_for("slow", "1999-01-01T00:00:50Z", 50), 0);
        tracker.forget("fast");
        assert_eq!(unchanged_for("fast", "2999-01-01T00:00:00Z", 60), 0);
        assert_eq!(unchanged_for("never renewed", "", 0), u64::MAX);
    }
}
