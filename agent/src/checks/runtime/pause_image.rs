use crate::checks::prelude::*;
use crate::facts::kubelet::short_name;

pub const CHECK: Check = Check {
    id: "runtime.pause-image",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The runtime's pause image is the one that kubeadm pulls",
    why: "The runtime chooses this image by itself, and ignores kubeadm's image repository. Behind a mirror or without the \
          internet, kubeadm's pull succeeds and then no pod starts.",
    fix: "Set `sandbox_image` in containerd 1's config.toml, `pinned_images.sandbox` in containerd 2's, or `pause_image` \
           for CRI-O, and restart the runtime.",
    preconditions: &[Precondition::Kubelet, Precondition::PreJoin],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let runtime = facts.runtime()?;
    let config = if runtime.is_containerd() {
        facts.containerd()?.as_ref()
    } else {
        None
    };
    let stored = || config?.effective.as_ref().ok()?.pause_image.as_deref();
    let Some(used) = runtime.config["sandboxImage"]
        .as_str()
        .filter(|image| !image.is_empty())
        .or_else(stored)
    else {
        return Ok(Verdict::skip(format!(
            "{} does not say which pause image it uses",
            runtime.name
        )));
    };
    let wanted = facts.wanted_images()?.iter().find(|image| short_name(image) == "pause");
    let wanted = wanted.ok_or_else(|| FactError::new("kubeadm lists no pause image"))?;
    // Without a plan the cluster's repository is not known, so only the tag can be held to kubeadm's.
    if used == wanted || (!facts.expected.has_bundle() && used.rsplit('/').next() == wanted.rsplit('/').next()) {
        return Ok(Verdict::pass(format!("{} uses {used}", runtime.name)));
    }
    let presence = runtime.images.as_ref().map(|images| {
        if images.iter().any(|image| image == used) {
            "is on this host"
        } else {
            "is not on this host, and must be pulled"
        }
    });
    let place = config
        .map(|config| config.file.place_of("sandbox"))
        .filter(|place| place.line > 0);
    Ok(Verdict::warn(
        format!("{} uses {used}, and kubeadm pulls {wanted}", runtime.name),
        CHECK.fix,
    )
    .citing(place.map(|place| format!("see {place}")))
    .citing(presence.map(|presence| format!("{used} {presence}"))))
}
