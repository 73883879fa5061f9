use crate::checks::prelude::*;
use crate::facts::kubelet::short_name;

pub const CHECK: Check = Check {
    id: "runtime.images",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "This role's images are present, or will come from the configured repository",
    why: "Images that were pulled by hand from a mirror do not count unless kubeadm is told of that repository: it asks for \
          its own names, and pulls again. The registry itself is not asked, because the agent talks only to its cluster; \
          `kubeadm config images pull` tries it.",
    fix: "Set `kubernetes.imageRepository` to the mirror, or tag the images with the names that kubeadm asks for.",
    preconditions: &[Precondition::Kubelet, Precondition::PreJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let present = facts
        .runtime()?
        .images
        .as_ref()
        .ok_or_else(|| FactError::new("the runtime does not list its images"))?;
    let wanted = facts.wanted_images()?;
    let repository = |image: &str| image.rsplit_once('/').map(|(repository, _)| repository.to_owned());
    let tag = |image: &str| image.rsplit_once(':').map(|(_, tag)| tag.to_owned());
    // The cluster may pin other tags of these two.
    let will_do = |wanted: &str, image: &str| {
        image == wanted
            || (["etcd", "coredns"].contains(&short_name(wanted))
                && short_name(image) == short_name(wanted)
                && repository(image) == repository(wanted))
    };
    let missing: Vec<_> = wanted
        .iter()
        .filter(|wanted| !present.iter().any(|image| will_do(wanted, image)))
        .collect();
    let misnamed = missing.iter().filter_map(|wanted| {
        let other = present
            .iter()
            .find(|image| short_name(image) == short_name(wanted) && tag(image) == tag(wanted))?;
        let verdict = Verdict::warn(
            "images are here under another repository's name, and kubeadm will pull them again",
            CHECK.fix,
        );
        Some(verdict.because(format!("it asks for {wanted}, and this host has {other}")))
    });
    let summary = format!(
        "{} of {} are present",
        wanted.len() - missing.len(),
        count(wanted.len(), "image")
    );
    let misnamed = misnamed.filter(|_| facts.expected.has_bundle());
    Ok(Verdict::pass(summary)
        .citing(missing.iter().map(|image| format!("kubeadm will pull {image}")))
        .unless(misnamed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::runtime::Socket;
    use crate::host::cri::{Answer, Runtime};

    #[test]
    fn an_image_from_a_mirror_is_pointed_out() {
        let having = |image: &str| {
            let runtime = Runtime {
                images: Some(vec![image.into()]),
                ..Runtime::default()
            };
            let sockets = vec![Socket {
                path: String::new(),
                answer: Answer::Runtime(Box::new(runtime)),
            }];
            judge(
                &given!(worker(); sockets = sockets, wanted_images = vec!["registry.k8s.io/kube-proxy:v1.34.3".into()]),
            )
        };
        says(having("registry.k8s.io/kube-proxy:v1.34.3"), Pass, "1 of 1");
        says(
            having("registry.k8s.io/kube-proxy:v1.33.0"),
            Pass,
            "will pull registry.k8s.io/kube-proxy:v1.34.3",
        );
        says(
            having("mirror.example:5000/k8s/kube-proxy:v1.34.3"),
            Warn,
            "this host has mirror.example:5000",
        );
    }
}
