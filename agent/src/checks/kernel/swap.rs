use crate::checks::prelude::*;
use crate::facts::swap::Source;

pub const CHECK: Check = Check {
    id: "kernel.swap",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Swap is off, now and after a reboot",
    why: "kubeadm only warns of swap, and then the kubelet refuses to start. After `swapoff -a` the join works, and the \
          node is lost at its first reboot. Removing a swap partition from /etc/fstab is not enough: systemd then finds it \
          by its type.",
    fix: "`apply` adds `noauto` to the line in /etc/fstab or masks the unit, and turns swap off if memory has room for what \
           is in it. To keep swap, set `failSwapOn: false` in the kubelet's configuration.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let swap = facts.swap()?;
    let summary = match (swap.active.is_empty(), swap.at_boot.is_empty()) {
        (true, true) => return Ok(Verdict::pass("swap is off, now and after a reboot")),
        _ if !facts.kubelet()?.settings.fail_swap_on => {
            return Ok(Verdict::pass("there is swap, and the kubelet is set to allow it"));
        }
        (true, false) => "swap is off now, but will be on after a reboot, and then the kubelet will not start",
        (false, _) => "swap is on, and the kubelet does not start with it",
    };
    let steps = swap.at_boot.iter().map(|source| match source {
        Source::Fstab { place, .. } => format!("add the option noauto at {place}"),
        Source::Unit { name, .. } => format!("run `systemctl mask '{name}'`"),
    });
    let steps = join(
        steps.chain((!swap.active.is_empty()).then(|| "run `swapoff -a`".to_owned())),
        ", ",
    );
    Ok(
        Verdict::fail(summary, facts.expected.or_apply(&format!("By hand, {steps}")))
            .citing(swap.active.iter().map(|area| format!("{} is in use", area.path)))
            .citing(&swap.at_boot),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::kubelet::Setup;
    use crate::facts::swap::{Area, Swap, in_fstab};

    #[test]
    fn the_source_of_swap_is_named() {
        let fstab = |text| Swap {
            active: vec![],
            at_boot: in_fstab(&TextFile::new("fstab", text)),
        };
        let with = |swap| judge(&given!(worker(); swap = swap, kubelet = Setup::default()));
        says(
            with(fstab("#/a none swap sw\n/b none swap noauto\n/c /swap ext4")),
            Pass,
            "swap is off",
        );
        says(
            with(fstab("\n  UUID=1\tnone\tswap")),
            Fail,
            "fstab:2 turns on UUID=1 at boot",
        );
        let zram = Source::Unit {
            name: "dev-zram0.swap".into(),
            file: "zram-generator.conf".into(),
        };
        let active = vec![Area {
            path: "/dev/zram0".into(),
            used_bytes: 0,
        }];
        says(
            with(Swap {
                active,
                at_boot: vec![zram],
            }),
            Fail,
            "dev-zram0.swap (zram-generator.conf)",
        );

        let mut kubelet = Setup::default();
        kubelet.settings.fail_swap_on = false;
        says(
            judge(&given!(worker(); swap = fstab("/a none swap"), kubelet = kubelet)),
            Pass,
            "allow it",
        );
    }
}
