//! Checks that swap is off and stays off, unless the kubelet is configured to allow it.

use joinwright_model::numbered_steps;

use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::facts::swap::{Swap, SwapSource};

pub const CHECK: Check = Check {
    id: "kernel.swap",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Swap is off, now and after a reboot",
    why: "kubeadm only warns about swap, but the kubelet then refuses to start. After `swapoff -a` the join works, but \
          the kubelet fails at the first reboot. Removing a swap partition from /etc/fstab is not enough, because \
          systemd then finds it by its partition type.",
    fix: "`apply` (run `joinwright-agent apply BUNDLE`) adds `noauto` to the swap line in /etc/fstab, or masks the \
          systemd swap unit. It also turns swap off now, if what is swapped out fits in memory. To keep swap, set \
          `failSwapOn: false` in the kubelet's configuration.",
    preconditions: &[Precondition::IsKubernetesNode],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let swap = facts.swap()?;
    if swap.active.is_empty() && swap.enabled_at_boot.is_empty() {
        return Ok(Verdict::pass("swap is off, now and after a reboot"));
    }
    if !facts.kubelet_config()?.settings.fail_swap_on {
        return Ok(Verdict::pass(
            "the host has swap, and the kubelet is configured to allow it",
        ));
    }

    let summary = if swap.active.is_empty() {
        "swap is off now, but will be on after a reboot, and then the kubelet will not start"
    } else {
        "swap is on, and the kubelet does not start with it"
    };
    Ok(Verdict::fail(summary, turn_off_advice(&facts.expected, swap))
        .with_evidence_lines(swap.active.iter().map(|area| format!("{} is in use", area.path)))
        .with_evidence_lines(&swap.enabled_at_boot))
}

fn turn_off_advice(expected: &ExpectedState, swap: &Swap) -> String {
    let mut steps = Vec::new();
    for source in &swap.enabled_at_boot {
        steps.push(match source {
            SwapSource::Fstab { location, .. } => format!("Add the option `noauto` at {location}."),
            SwapSource::Unit { name, .. } => format!("Run `systemctl mask '{name}'`."),
        });
    }
    if !swap.active.is_empty() {
        steps.push("Run `swapoff -a`.".to_owned());
    }

    let goal = expected.advise_manual_fix_or_apply(&format!("On {}, turn swap off as follows", expected.name));
    numbered_steps(&goal, steps)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::kubelet::KubeletConfig;
    use crate::facts::swap::{SwapArea, find_swap_in_fstab};

    fn swap_in_fstab(text: &str) -> Swap {
        Swap {
            active: vec![],
            enabled_at_boot: find_swap_in_fstab(&TextFile::new("fstab", text)),
        }
    }

    fn check_with(host_swap: Swap) -> FactResult<Verdict> {
        evaluate(&given!(worker(); swap = host_swap, kubelet_config = KubeletConfig::default()))
    }

    #[test]
    fn the_fstab_line_that_turns_swap_on_is_named() {
        let none_at_boot = swap_in_fstab("#/a none swap sw\n/b none swap noauto\n/c /swap ext4");
        assert_verdict(check_with(none_at_boot), Pass, "swap is off");

        let one_at_boot = swap_in_fstab("\n  UUID=1\tnone\tswap");
        assert_verdict(check_with(one_at_boot), Fail, "fstab:2 turns on UUID=1 at boot");
    }

    #[test]
    fn the_unit_that_turns_swap_on_is_named() {
        let zram = Swap {
            active: vec![SwapArea {
                path: "/dev/zram0".into(),
                used_bytes: 0,
            }],
            enabled_at_boot: vec![SwapSource::Unit {
                name: "dev-zram0.swap".into(),
                file: "zram-generator.conf".into(),
            }],
        };
        assert_verdict(check_with(zram), Fail, "dev-zram0.swap (zram-generator.conf)");
    }

    #[test]
    fn swap_passes_if_the_kubelet_allows_it() {
        let mut kubelet = KubeletConfig::default();
        kubelet.settings.fail_swap_on = false;
        let facts = given!(worker(); swap = swap_in_fstab("/a none swap"), kubelet_config = kubelet);
        assert_verdict(evaluate(&facts), Pass, "allow it");
    }
}
