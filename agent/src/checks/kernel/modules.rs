use crate::checks::prelude::*;
use crate::facts::kernel::{Module, ModuleState};

pub const CHECK: Check = Check {
    id: "kernel.modules",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The needed modules are there, now and after a reboot",
    why: "The runtime needs overlay, Flannel needs br_netfilter, and each tunnel its own module. All but br_netfilter load \
          on demand, unless a hardening rule blocks them.",
    fix: "`apply` loads them and lists them in /etc/modules-load.d. It leaves a blocking rule alone, since that is someone's \
           policy. A missing module usually means that the kernel was upgraded without a reboot.",
    preconditions: &[Precondition::Kubelet],
    judge,
};

fn problem(
    facts: &Facts,
    Module {
        name,
        state,
        loaded_at_boot,
        blocked,
    }: &Module,
) -> Option<Verdict> {
    let on_demand = *name != "br_netfilter";
    let persist = format!("List {name} in a file in /etc/modules-load.d");
    Some(match (state, blocked) {
        (ModuleState::BuiltIn, _) => return None,
        (ModuleState::Missing, _) => Verdict::fail(
            format!("the running kernel has no module {name}"),
            "Install the kernel's extra modules; if the kernel was upgraded, reboot.",
        ),
        (_, Some(place)) => {
            let when = if *state == ModuleState::Loaded {
                " after a reboot"
            } else {
                ""
            };
            Verdict::fail(format!("{name} cannot be loaded{when}"), "Remove that rule.")
                .because(format!("{place} blocks it"))
        }
        (ModuleState::Unlisted, _) => {
            FactError::new(format!("{name} is not loaded, and there is no index of modules")).into()
        }
        _ if on_demand => return None,
        (ModuleState::Loadable, _) => Verdict::fail(
            format!("{name} is not loaded"),
            facts.expected.or_apply(&format!("{persist} and run `modprobe {name}`")),
        ),
        _ if loaded_at_boot.is_some() => return None,
        _ => Verdict::fail(
            format!("{name} is loaded now, but nothing loads it at boot"),
            facts.expected.or_apply(&persist),
        ),
    })
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let modules = facts.modules()?;
    let describe = |module: &Module| match module.state {
        ModuleState::BuiltIn => format!("{} is built in", module.name),
        ModuleState::Loaded => format!("{} is loaded", module.name),
        _ => format!("{} loads on demand", module.name),
    };
    Ok(Verdict::pass(join(modules.iter().map(describe), ", "))
        .unless(modules.iter().filter_map(|module| problem(facts, module))))
}

#[cfg(test)]
mod tests {
    use ModuleState::{BuiltIn, Loadable, Loaded, Missing, Unlisted};

    use super::*;
    use crate::checks::fixture::*;

    fn with(name: &'static str, state: ModuleState, listed: bool, blocked: bool) -> Fact<Verdict> {
        let (loaded_at_boot, blocked) = (listed.then(|| place("list", 1)), blocked.then(|| place("cis.conf", 7)));
        judge(&given!(worker(); modules = vec![Module { name, state, loaded_at_boot, blocked }]))
    }

    #[test]
    fn br_netfilter_must_be_loaded_and_listed() {
        says(with("br_netfilter", Loaded, true, false), Pass, "is loaded");
        says(
            with("br_netfilter", Loaded, false, false),
            Fail,
            "nothing loads it at boot",
        );
        says(with("br_netfilter", Loadable, true, false), Fail, "is not loaded");
        says(with("br_netfilter", BuiltIn, false, true), Pass, "built in");
    }

    #[test]
    fn the_others_only_have_to_be_loadable() {
        says(with("vxlan", Loadable, false, false), Pass, "on demand");
        says(with("overlay", Loaded, true, true), Fail, "cis.conf:7 blocks it");
        says(with("vxlan", Missing, true, false), Fail, "has no module vxlan");
        says(with("vxlan", Unlisted, true, false), Unknown, "no index");
    }
}
