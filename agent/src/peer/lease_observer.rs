//! Decides whether to keep waiting when the control planes reply that this node's name is in use.
//!
//! The kubelet that used the name may have just stopped, as after a reinstall, or may still run on another host. Only a
//! running kubelet renews its Node's lease. So comparing two replies tells the cases apart, without trusting any clock.

use anyhow::{Context, anyhow};
use joinwright_model::join;

use super::protocol::GrantReply;
use crate::retry::RetryError;

/// Watches a Node's lease over the repeated attempts of one request.
#[derive(Default)]
pub struct LeaseObserver {
    /// The lease's `renewTime` in the first attempt that found the name in use.
    first_renew_time: Option<String>,
}

impl LeaseObserver {
    /// Evaluates the control planes' replies to one attempt, and returns the granted value if all of them grant it.
    ///
    /// If any says that the name is in use, the error is transient while the lease stays unchanged, and fatal once it
    /// has been renewed.
    pub fn granted_unless_name_in_use<T>(
        &mut self,
        node_name: &str,
        mut replies: Vec<GrantReply<T>>,
    ) -> Result<T, RetryError> {
        // A single `NameInUse` outweighs every grant, so sort those replies to the end and take the last reply.
        replies.sort_by_key(|reply| matches!(reply, GrantReply::NameInUse { .. }));
        let deciding_reply = replies.pop().context("no control plane has answered")?;
        let (renew_time, addresses) = match deciding_reply {
            GrantReply::Granted(value) => return Ok(value),
            GrantReply::NameInUse { renew_time, addresses } => (renew_time, addresses),
        };

        let first_renew_time = self.first_renew_time.get_or_insert_with(|| renew_time.clone());
        if renew_time != *first_renew_time {
            return Err(RetryError::Fatal(anyhow!(
                "a running kubelet already uses the node name {node_name}: its Node is at {}, and its lease is being \
                 renewed",
                join(addresses, " and ")
            )));
        }
        Err(RetryError::Transient(format!(
            "the Node {node_name} was in use a moment ago, and the cluster has not yet seen its kubelet stop"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_in_use(renew_time: &str) -> GrantReply<()> {
        GrantReply::NameInUse {
            renew_time: renew_time.into(),
            addresses: vec![],
        }
    }

    #[test]
    fn an_unchanged_lease_delays_the_request_and_a_renewed_one_fails_it() {
        let mut observer = LeaseObserver::default();

        let first_attempt = observer.granted_unless_name_in_use("n", vec![name_in_use("1"), GrantReply::Granted(())]);
        assert!(matches!(first_attempt, Err(RetryError::Transient(_))));

        let unchanged = observer.granted_unless_name_in_use("n", vec![name_in_use("1")]);
        assert!(matches!(unchanged, Err(RetryError::Transient(_))));

        let renewed = observer.granted_unless_name_in_use("n", vec![name_in_use("2")]);
        assert!(matches!(renewed, Err(RetryError::Fatal(_))));

        assert!(
            observer
                .granted_unless_name_in_use("n", vec![GrantReply::Granted(())])
                .is_ok()
        );
    }
}
