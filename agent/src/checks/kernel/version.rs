use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "kernel.version",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The kernel is new enough",
    why: "kubeadm 1.32 and 1.33 refuse a kernel before 4.19, such as RHEL 8's. Later releases warn before 5.4.",
    fix: "Upgrade the kernel. If its vendor maintains it, pass `--ignore-preflight-errors=SystemVerification` to kubeadm.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (release, needs) = (facts.kernel_release()?, facts.host_needs());
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) else {
        return Err(FactError::new(format!("`{release}` is not a kernel release")));
    };
    let problem = ((major, minor) < needs.advised_kernel).then(|| {
        let (wanted, kubernetes) = (needs.advised_kernel, facts.release());
        let summary = format!(
            "Linux {release} is older than the {}.{} that kubeadm 1.{} asks for",
            wanted.0, wanted.1, kubernetes.minor
        );
        Verdict::fail_or_warn(
            (major, minor) < needs.oldest_kernel && !facts.expected.has_joined(),
            summary,
            CHECK.fix,
        )
    });
    Ok(Verdict::pass(format!("Linux {release}")).unless(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn it_follows_the_kubeadm_release() {
        let rhel8 = |release| judge(&given!(on_release(release); kernel_release = "4.18.0-553.el8_10.x86_64".into()));
        says(rhel8("1.31.4"), Pass, "4.18");
        says(rhel8("1.32.3"), Fail, "4.19");
        says(rhel8("1.34.3"), Warn, "5.4");
    }
}
