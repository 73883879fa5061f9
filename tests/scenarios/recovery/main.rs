//! Tests the restore of a whole cluster from a snapshot, and the support bundle.

#[cfg(feature = "full")]
mod cluster;
#[cfg(feature = "full")]
mod lost_members;
#[cfg(feature = "full")]
mod old_members;
mod support_bundle;
