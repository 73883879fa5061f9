//! Reports which of kubeadm's images are on this host, and warns about those that are here under another name.

use crate::checks::prelude::*;
use crate::facts::images::image_base_name;

pub const CHECK: Check = Check {
    id: "runtime.images",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "The images that this node needs are present, or will come from the configured repository",
    why: "kubeadm looks for images by their full names. If you have pulled the images by hand from a mirror, kubeadm \
          pulls them again from its own repository. That repository is `kubernetes.imageRepository` in the cluster \
          file (the YAML file that describes the cluster). This check does not contact the registry, because the \
          agent talks only to its cluster. To test the registry, run `kubeadm config images pull`.",
    fix: "Set `kubernetes.imageRepository` to the mirror, or tag the images with the names that kubeadm asks for.",
    preconditions: &[Precondition::IsKubernetesNode, Precondition::HasNotJoined],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let Some(local_images) = &facts.runtime()?.images else {
        return Err(FactError::new("the container runtime did not list its images"));
    };
    let required_images = facts.required_images()?;

    let mut missing = Vec::new();
    let mut problems = Vec::new();
    for required in required_images {
        if local_images.iter().any(|local| satisfies(local, required)) {
            continue;
        }
        missing.push(required);
        // Without a bundle, the cluster's image repository is not known.
        if facts.expected.has_bundle() {
            problems.extend(check_not_in_other_repository(required, local_images));
        }
    }

    let present = required_images.len() - missing.len();
    let summary = format!("{present} of {} are present", pluralise(required_images.len(), "image"));
    let evidence = missing.iter().map(|image| format!("kubeadm will pull {image}"));
    Ok(Verdict::pass(summary)
        .with_evidence_lines(evidence)
        .or_worst_of(problems))
}

/// Whether the `local` image counts as the `required` one.
fn satisfies(local: &str, required: &str) -> bool {
    if local == required {
        return true;
    }
    // The cluster may be configured with other tags of these two.
    let accepts_any_tag = matches!(image_base_name(required), "etcd" | "coredns");
    accepts_any_tag && image_base_name(local) == image_base_name(required) && repository(local) == repository(required)
}

/// Warns if a local image differs from the `required` one only in its repository.
fn check_not_in_other_repository(required: &str, local_images: &[String]) -> Option<Verdict> {
    let local = local_images
        .iter()
        .find(|local| image_base_name(local) == image_base_name(required) && tag(local) == tag(required))?;
    let summary = "this host has images from another repository, so kubeadm will pull them again";
    let evidence = format!("kubeadm asks for {required}, but this host has {local}");
    Some(Verdict::warn(summary, CHECK.fix).with_evidence(evidence))
}

fn repository(image: &str) -> Option<&str> {
    image.rsplit_once('/').map(|(repository, _)| repository)
}

fn tag(image: &str) -> Option<&str> {
    image.rsplit_once(':').map(|(_, tag)| tag)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::runtime::CriSocket;
    use crate::host::cri::{CriReply, RuntimeInfo};

    const REQUIRED: &str = "registry.k8s.io/kube-proxy:v1.34.3";

    fn check_with_image(image: &str) -> FactResult<Verdict> {
        let runtime = RuntimeInfo {
            images: Some(vec![image.into()]),
            ..RuntimeInfo::default()
        };
        let socket = CriSocket {
            path: String::new(),
            reply: CriReply::Runtime(Box::new(runtime)),
        };
        evaluate(&given!(worker(); cri_sockets = vec![socket], required_images = vec![REQUIRED.into()]))
    }

    #[test]
    fn a_missing_image_passes_and_is_listed() {
        assert_verdict(check_with_image(REQUIRED), Pass, "1 of 1");

        let result = check_with_image("registry.k8s.io/kube-proxy:v1.33.0");
        assert_verdict(result, Pass, "will pull registry.k8s.io/kube-proxy:v1.34.3");
    }

    #[test]
    fn an_image_from_a_mirror_warns() {
        let result = check_with_image("mirror.example:5000/k8s/kube-proxy:v1.34.3");
        assert_verdict(result, Warn, "this host has mirror.example:5000");
    }
}
