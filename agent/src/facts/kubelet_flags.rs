//! Has the kubelet judge its own flags, without starting it.

use super::unit_failures::read_kubelet_files;
use super::{FactResult, Facts};
use crate::host::{exec, exec_cache};
use crate::logs::{Failure, FatalMessageFinder};

impl Facts {
    /// Returns the program and the flags of kubelet.service. Returns `None` if the unit runs a wrapper script, which
    /// could do anything.
    pub fn kubelet_program_and_flags(&self) -> FactResult<Option<(String, Vec<String>)>> {
        let Some(unit) = self.units()?.get("kubelet.service") else {
            return Ok(None);
        };
        let mut command = unit.command()?;
        // kubeadm has not written these yet.
        if let Some(plan) = self.expected.plan_from_bundle().filter(|_| !self.expected.has_joined()) {
            let flags = plan.kubernetes.kubelet_extra_args.iter();
            command.extend(flags.map(|(name, value)| format!("--{name}={value}")));
        }
        Ok(match command.split_first() {
            Some((program, flags)) if program.ends_with("/kubelet") => Some((program.clone(), flags.to_vec())),
            _ => None,
        })
    }
}

/// Runs the kubelet with `--version` and its flags. It then parses them all, prints its version, and exits.
pub fn find_flags_error(facts: &Facts) -> FactResult<Option<Failure>> {
    let Some((program, flags)) = facts.kubelet_program_and_flags()? else {
        return Ok(None);
    };
    // A later `--version=false` would start the kubelet.
    let flags = flags
        .iter()
        .map(String::as_str)
        .filter(|flag| !flag.starts_with("--version"));
    let arguments: Vec<_> = ["--version"].into_iter().chain(flags).collect();

    let input_files = [];
    let Err(error) = exec_cache::output(&program, &arguments, &input_files) else {
        return Ok(None);
    };
    let output = error.downcast::<exec::ExitError>()?.output;
    let config_files = facts.units()?.get("kubelet.service").map(read_kubelet_files);
    let message = FatalMessageFinder::find_in(&output).unwrap_or_default();
    Ok(Some(Failure::new(message, &config_files.unwrap_or_default())))
}
