//! Lists the container images that kubeadm needs on this node.

use joinwright_model::names::EtcdMode;

use super::expected::ExpectedState;
use super::{FactError, FactResult, Facts};
use crate::host::exec_cache;

/// Asks kubeadm for its images, and keeps those that this node will run.
pub fn list_required_images(facts: &Facts) -> FactResult<Vec<String>> {
    let expected = &facts.expected;
    let Some(kubeadm_version) = *facts.kubeadm_version()? else {
        return Err(FactError::explained_by_check(
            "runtime.kubernetes",
            "kubeadm is not installed",
        ));
    };

    // Without a version, kubeadm would ask the internet for the latest one.
    let version_flag = format!("--kubernetes-version=v{}", expected.version.unwrap_or(kubeadm_version));
    let repository_flag = expected
        .plan_from_bundle()
        .map(|plan| format!("--image-repository={}", plan.kubernetes.image_repository));
    let mut arguments = vec!["config", "images", "list", &version_flag];
    if let Some(repository_flag) = &repository_flag {
        arguments.push(repository_flag);
    }

    // The output can be cached, and no file's content affects it.
    let input_files = [];
    let output = exec_cache::output("kubeadm", &arguments, &input_files)
        .map_err(|error| FactError::explained_by_check("runtime.version-skew", error))?;
    let required = output.lines().filter(|image| is_required(image, expected));
    Ok(required.map(str::to_owned).collect())
}

fn is_required(image: &str, expected: &ExpectedState) -> bool {
    match image_base_name(image) {
        "pause" => true,
        "kube-proxy" => expected
            .plan_from_bundle()
            .is_none_or(|plan| plan.kubernetes.kube_proxy),
        "etcd" => expected.is_control_plane() && expected.etcd.mode == EtcdMode::Stacked,
        _ => expected.is_control_plane(),
    }
}

/// Returns the last part of an image's name without its tag or digest: `pause` for `registry.k8s.io/pause:3.10`.
pub fn image_base_name(image: &str) -> &str {
    let last_part = image.rsplit('/').next().unwrap_or_default();
    last_part.split([':', '@']).next().unwrap_or_default()
}
