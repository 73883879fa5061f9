use joinwright_model::names::Role;

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "host.programs",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The programs that this role needs are installed",
    why: "kubeadm stops without some programs and warns without others; which ones differs by release. The rendered \
          etcd.service runs `etcd`.",
    fix: "Install the packages that hold them.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (expected, missing) = (&facts.expected, facts.missing_programs()?);
    let (mut required, mut optional) = (Vec::new(), Vec::new());
    if expected.roles.runs_kubelet() {
        let needs = facts.host_needs();
        // After the join, nothing asks for kubeadm's tools any more.
        required.extend(
            needs
                .programs
                .iter()
                .filter(|name| !expected.has_joined() || **name == "mount"),
        );
        optional.extend(needs.optional_programs.iter().filter(|_| !expected.has_joined()));
    }
    // A member that was set up by hand may name its program by any path.
    let is_by_hand = !expected.has_bundle() && expected.has_joined();
    required.extend((expected.roles.has(Role::Etcd) && !is_by_hand).then_some("etcd"));
    let lacking = |names: &[&str], fails: bool, outcome: &str| {
        let names = join(names.iter().filter(|name| missing.contains(name)), ", ");
        (!names.is_empty())
            .then(|| Verdict::fail_or_warn(fails, format!("not installed, and {outcome}: {names}"), CHECK.fix))
    };
    let problems = [
        lacking(&required, true, "needed"),
        lacking(&optional, false, "advised by kubeadm"),
    ];
    if required.is_empty() && optional.is_empty() {
        return Ok(Verdict::skip("this host's role needs none"));
    }
    Ok(
        Verdict::pass(format!("found {}", join(required.iter().chain(&optional), ", ")))
            .unless(problems.into_iter().flatten()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn the_list_follows_the_release() {
        let without = |release, name| judge(&given!(on_release(release); missing_programs = vec![name, "etcd"]));
        says(without("1.30.3", "crictl"), Fail, "needed: crictl");
        says(without("1.31.4", "crictl"), Warn, "crictl");
        says(without("1.34.3", "crictl"), Pass, "losetup");
    }
}
