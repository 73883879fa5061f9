//! Checks that this control plane's keepalived is able to hold the virtual address.

use joinwright_model::paths::KEEPALIVED_SCRIPT;

use crate::checks::prelude::*;
use crate::keepalived::UNIT;

pub const CHECK: Check = Check {
    id: "cluster.keepalived",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "keepalived runs with the cluster's settings, and starts at boot",
    why: "While another control plane holds the virtual address, nothing shows that this one could not take it over. \
          keepalived needs its config to name the other control planes and the right interface, and it needs curl to \
          ask the API server whether it is ready.",
    fix: "Run `joinwright-agent bootstrap BUNDLE` on this host.",
    preconditions: &[Precondition::IsControlPlane, Precondition::HasVirtualIp],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let instance = facts.vrrp_instance()?;
    let subnet = instance.own_address.trunc();
    if !subnet.contains(&instance.virtual_ip) {
        let summary = format!(
            "the virtual address {} is outside {subnet}, the subnet of {}",
            instance.virtual_ip, instance.interface
        );
        let advice = "Correct `kubernetes.virtualIP` or the interface. Control planes in different subnets need a load \
                      balancer instead.";
        return Ok(Verdict::fail(summary, advice));
    }

    let state = facts.keepalived()?;
    if let [program, ..] = state.missing_programs[..] {
        let advice = format!("Install {program}, and run `joinwright-agent bootstrap BUNDLE` on this host.");
        return Ok(Verdict::fail(format!("{program} is not installed"), advice));
    }
    let Some(unit) = facts.units()?.get(UNIT).filter(|unit| !unit.is_masked()) else {
        let advice = format!("Install keepalived's package, or run `systemctl unmask {UNIT}`.");
        return Ok(Verdict::fail(format!("{UNIT} is missing or masked"), advice));
    };

    let mut problems = Vec::new();
    if let Some(failure) = &state.failure {
        problems.push(Verdict::fail("keepalived keeps failing", CHECK.fix).quoting(failure));
    } else if !unit.is_active() {
        problems.push(
            Verdict::fail("keepalived is not running", CHECK.fix).retryable_if(unit.active_state == "activating"),
        );
    }
    if let Some(lines) = &state.unexplained_fault {
        let advice = format!(
            "Run `runuser -u nobody {KEEPALIVED_SCRIPT}`, which must succeed, and read `journalctl -u keepalived`. With \
             SELinux, look for a denial too."
        );
        let summary = "keepalived cannot take the address: it is in the state FAULT, although the API server is ready";
        problems.push(
            Verdict::fail(summary, advice)
                .with_evidence_lines(lines.clone())
                .retryable(),
        );
    }
    for path in &state.differing_files {
        problems.push(Verdict::fail(
            format!("{path} is missing, or does not match this host and its bundle"),
            CHECK.fix,
        ));
    }
    if !unit.is_enabled() {
        problems.push(Verdict::fail("keepalived will not start after a reboot", CHECK.fix));
    }
    let summary = format!("keepalived can hold {} on {}", instance.virtual_ip, instance.interface);
    Ok(Verdict::pass(summary).or_worst_of(problems))
}
