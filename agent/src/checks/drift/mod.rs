//! Checks that the host's files, and what runs on the host and in the cluster, match the bundle.

use joinwright_model::report::NOT_COMPARED_PREFIX;

use crate::checks::prelude::Verdict;

checks! {
    files,
    versions,
    settings,
    control_plane,
    kubelet,
    node,
    services,
    addons,
}

/// How to bring the installed bundle into effect.
pub const CONVERGE_ADVICE: &str = "Run `joinwright-agent converge` on each node. To keep what the cluster has now, put \
    that in the cluster file instead.";

/// The verdict of a check that has found no difference, but could not see everything. It is no pass. Nor is it
/// `unknown`, because a cluster may run without agents, and other checks report those that are down.
fn not_fully_compared(reason: &str) -> Verdict {
    Verdict::skip(format!("{NOT_COMPARED_PREFIX}{reason}"))
}
