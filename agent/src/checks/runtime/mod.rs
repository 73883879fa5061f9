//! Checks of the container runtime, kubeadm and the kubelet.

mod cgroup_driver;
mod common;
mod cri;
mod images;
mod kubernetes;
mod pause_image;
mod version_skew;

pub const CHECKS: &[super::Check] = &[
    cri::CHECK,
    cgroup_driver::CHECK,
    pause_image::CHECK,
    images::CHECK,
    kubernetes::CHECK,
    version_skew::CHECK,
];
