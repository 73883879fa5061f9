//! The flags of `apply` and `rollback`.

/// How to run `apply` or `rollback`.
#[derive(Debug, Clone, Copy, Default)]
pub struct ApplyOptions {
    /// Only plan the changes.
    pub dry_run: bool,
    /// Go ahead although there are reasons to refuse.
    pub force: bool,
    /// Allow a restart of containerd even if the kubelet has joined.
    pub restart_runtime: bool,
    /// The caller is `bootstrap`, which goes on to install the agent.
    pub is_part_of_bootstrap: bool,
    /// The caller is `converge`, which goes on to restart what needs it.
    pub is_part_of_converge: bool,
}
