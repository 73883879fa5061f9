//! Finds sysctls that are off, now or after a reboot, and the config line that is the cause. The checks
//! `kernel.ip-forward` and `kernel.bridge-netfilter` both use this.

use crate::checks::prelude::*;
use crate::facts::sysctl::Sysctls;
use crate::host::sysctl::{SysctlValues, dotted_name};

/// Checks that all `keys` are on: now, after a reboot, and after `sysctl --system`.
///
/// `feature` names the keys in messages, such as "IPv4 forwarding". Only the first key that is off is reported, because
/// the later keys normally inherit its value.
pub fn check_sysctls_are_on(facts: &Facts, feature: &str, keys: &[String]) -> FactResult<Option<Verdict>> {
    let sysctls = facts.sysctls()?;
    let interface = sysctls.interface.as_deref();
    let boot_values = sysctls.boot_config.values_after_boot(interface);
    let reload_values = sysctls.boot_config.values_after_reload(interface);
    let key_off_now = keys.iter().find(|key| sysctls.live.get(*key) != Some(&true));

    // If systemd-networkd's files are unreadable, only the current values are certain.
    if key_off_now.is_none()
        && let Some(error) = &sysctls.networkd_error
    {
        return Err(error.clone());
    }

    if let Some(key) = first_key_off(keys, &boot_values) {
        let cause = find_cause(sysctls, keys, key, &boot_values);
        let mut verdict = off_after_reboot(facts, feature, key_off_now, cause);
        if reload_values.get(key).is_on {
            verdict =
                verdict.with_evidence("`sysctl --system` turns it on, which hides the problem until the next reboot");
        }
        return Ok(Some(verdict));
    }

    if let Some(key) = key_off_now {
        let name = dotted_name(key);
        let summary = format!("{feature} is off now, but will be on after a reboot");
        let advice = facts
            .expected
            .advise_manual_fix_or_apply(&format!("Run `sysctl -w {name}=1`"));
        return Ok(Some(
            Verdict::fail(summary, advice).with_evidence(format!("{name} is 0")),
        ));
    }

    if let Some(key) = first_key_off(keys, &reload_values) {
        let cause = find_cause(sysctls, keys, key, &reload_values);
        let summary = format!("{feature} is on, now and after a reboot, but `sysctl --system` would turn it off");
        let advice = facts.expected.advise_manual_fix_or_apply(&cause.manual_fix);
        return Ok(Some(Verdict::warn(summary, advice).with_evidence_lines(cause.evidence)));
    }
    Ok(None)
}

fn first_key_off<'a>(keys: &'a [String], values: &SysctlValues) -> Option<&'a String> {
    keys.iter().find(|key| !values.get(key).is_on)
}

/// The failure for a feature that will be off after a reboot, and may be off already.
fn off_after_reboot(facts: &Facts, feature: &str, key_off_now: Option<&String>, cause: OffCause) -> Verdict {
    let verdict = match key_off_now {
        Some(key) => {
            let name = dotted_name(key);
            let summary = format!("{feature} is off, now and after a reboot");
            let manual_fix = format!("{} and run `sysctl -w {name}=1`", cause.manual_fix);
            Verdict::fail(summary, facts.expected.advise_manual_fix_or_apply(&manual_fix))
                .with_evidence(format!("{name} is 0"))
        }
        None => {
            let summary = format!("{feature} is on now, but will be off after a reboot");
            Verdict::fail(summary, facts.expected.advise_manual_fix_or_apply(&cause.manual_fix))
        }
    };
    verdict.with_evidence_lines(cause.evidence)
}

/// Why a sysctl is off once the configuration files have been loaded.
struct OffCause {
    evidence: Vec<String>,
    /// How to fix it without `apply`: a sentence without its full stop.
    manual_fix: String,
}

/// Finds out why `key`, which is one of `keys`, is off in `values`.
fn find_cause(sysctls: &Sysctls, keys: &[String], key: &str, values: &SysctlValues) -> OffCause {
    let sources = &sysctls.boot_config;
    // A `line` is displayed as "LOCATION sets ASSIGNMENT", and the evidence continues that sentence.
    if let Some(line) = values.get(key).set_by {
        return OffCause {
            evidence: vec![format!("{line} and is read last")],
            manual_fix: "Remove that line".to_owned(),
        };
    }
    if sources.systemd_sysctl_is_masked {
        return OffCause {
            evidence: vec!["systemd-sysctl.service is masked".to_owned()],
            manual_fix: "Run `systemctl unmask systemd-sysctl`".to_owned(),
        };
    }
    if let Some(line) = sources.find_invalid_override(keys, sysctls.interface.as_deref()) {
        return OffCause {
            evidence: vec![format!("{line}, which is read last and is not a number")],
            manual_fix: "Change that value to 1".to_owned(),
        };
    }

    let name = dotted_name(key);
    let mut evidence = vec![format!("nothing sets {name} to 1 at boot")];
    if let Some(line) = sources.find_enabling_line_in_sysctl_conf(key) {
        evidence.push(format!("{line}, but nothing reads that file at boot"));
    }
    OffCause {
        evidence,
        manual_fix: format!("Put `{name} = 1` in a file in /etc/sysctl.d"),
    }
}
