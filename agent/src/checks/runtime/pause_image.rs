//! Checks that the container runtime's pause (sandbox) image is the one that kubeadm pulls.

use super::common::config_if_containerd;
use crate::checks::prelude::*;
use crate::facts::images::image_base_name;
use crate::facts::runtime::ContainerdConfig;
use crate::host::cri::RuntimeInfo;

pub const CHECK: Check = Check {
    id: "runtime.pause-image",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The container runtime's pause image is the one that kubeadm pulls",
    why: "The runtime chooses the pause image itself, and ignores kubeadm's image repository. On a host that reaches \
          only a mirror, or no internet at all, kubeadm's pull succeeds but no pod starts. So the runtime must be set \
          to kubeadm's pause image, which the finding names.",
    fix: "Set `sandbox_image` in containerd 1's config.toml, `pinned_images.sandbox` in containerd 2's, or \
          `pause_image` for CRI-O, and restart the runtime.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::HasNotJoined],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let runtime = facts.runtime()?;
    let name = &runtime.name;
    let containerd = config_if_containerd(facts, runtime)?;
    let Some(runtime_image) = find_pause_image(runtime, containerd) else {
        return Ok(Verdict::skip(format!(
            "{name} does not report which pause image it uses"
        )));
    };
    let Some(kubeadm_image) = facts
        .required_images()?
        .iter()
        .find(|image| image_base_name(image) == "pause")
    else {
        return Err(FactError::new("kubeadm lists no pause image"));
    };

    // Without a bundle, the cluster's image repository is not known.
    let is_same_image = if facts.expected.has_bundle() {
        runtime_image == kubeadm_image
    } else {
        without_repository(runtime_image) == without_repository(kubeadm_image)
    };
    if is_same_image {
        return Ok(Verdict::pass(format!("{name} uses {runtime_image}")));
    }

    let summary = format!("{name} uses {runtime_image}, but kubeadm pulls {kubeadm_image}");
    Ok(Verdict::warn(summary, CHECK.fix).with_evidence_lines(describe_image(runtime, containerd, runtime_image)))
}

/// The pause image that the runtime reports, or else the one in containerd's config.
fn find_pause_image<'a>(runtime: &'a RuntimeInfo, containerd: Option<&'a ContainerdConfig>) -> Option<&'a str> {
    match runtime.config["sandboxImage"].as_str() {
        Some(image) if !image.is_empty() => Some(image),
        _ => containerd?.effective.as_ref().ok()?.pause_image.as_deref(),
    }
}

fn without_repository(image: &str) -> &str {
    image.rsplit('/').next().unwrap_or(image)
}

/// Says where the pause image is configured, and whether the host has it, as far as these are known.
fn describe_image(runtime: &RuntimeInfo, containerd: Option<&ContainerdConfig>, image: &str) -> Vec<String> {
    let mut evidence = Vec::new();
    if let Some(containerd) = containerd {
        // The line number is 0 if the file does not have the key.
        let location = containerd.file.location_of_text("sandbox");
        if location.line > 0 {
            evidence.push(format!("see {location}"));
        }
    }
    if let Some(local_images) = &runtime.images {
        if local_images.iter().any(|local| local == image) {
            evidence.push(format!("{image} is on this host"));
        } else {
            evidence.push(format!("{image} is not on this host, and must be pulled"));
        }
    }
    evidence
}
