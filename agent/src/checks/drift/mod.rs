//! Checks that the host's files and the cluster's settings still match the bundle.

pub mod advice;

checks! {
    files,
    settings,
    kubelet,
    addons,
}
