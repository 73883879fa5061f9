//! Applies the manifests of the CNI plugin and of `addons`, which are both called addons here.

/// Applies one object.
pub mod apply;
/// The cluster's record of the manifests that have been applied.
pub mod record;
