//! Plans to load the kernel modules that the node needs.

use crate::apply::change::Change;
use crate::apply::change_set::ChangeSet;
use crate::facts::kernel_modules::ModuleState;
use crate::facts::{FactResult, Facts};

/// Plans to load each module that is not loaded yet.
///
/// If a module is missing or a modprobe rule blocks it, the user gets a note instead.
pub fn plan(facts: &Facts, change_set: &mut ChangeSet) -> FactResult<()> {
    for module in facts.kernel_modules()? {
        let name = module.name;
        match (module.state, &module.blocking_line) {
            (ModuleState::Loadable, None) => change_set.changes.push(Change::LoadModule(name)),
            (ModuleState::Loadable | ModuleState::Loaded, Some(rule_location)) => {
                let note = format!("{rule_location} blocks the module {name}. Remove that rule.");
                change_set.notes.push(note);
            }
            (ModuleState::Missing, _) => {
                let note = format!("The running kernel has no module {name}.");
                change_set.notes.push(note);
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::{file_line, worker};
    use crate::facts::kernel_modules::KernelModule;

    #[test]
    fn a_blocked_module_is_not_loaded() {
        let loadable_module = |name, blocking_line| KernelModule {
            name,
            state: ModuleState::Loadable,
            boot_load_line: None,
            blocking_line,
        };
        let needed_modules = vec![
            loadable_module("overlay", None),
            loadable_module("vxlan", Some(file_line("cis.conf", 3))),
        ];
        let facts = given!(worker(); kernel_modules = needed_modules);

        let mut change_set = ChangeSet::default();
        plan(&facts, &mut change_set).unwrap();
        assert_eq!(
            change_set.summary(),
            "load the kernel module overlay; cis.conf:3 blocks the module vxlan. Remove that rule."
        );
    }
}
