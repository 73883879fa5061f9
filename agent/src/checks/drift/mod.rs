//! Checks that the host's files, and what runs on the host and in the cluster, match the bundle.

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
