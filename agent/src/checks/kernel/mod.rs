//! The kernel and its settings, now and after a reboot.

mod bridge_netfilter;
mod cgroups;
mod config;
mod ip_forward;
mod modules;
mod swap;
mod version;

pub const CHECKS: &[super::Check] = &[
    ip_forward::CHECK,
    bridge_netfilter::CHECK,
    modules::CHECK,
    version::CHECK,
    config::CHECK,
    cgroups::CHECK,
    swap::CHECK,
];

use super::prelude::*;
use crate::facts::sysctl::Sysctls;
use crate::host::sysctl::{Value, dotted};

/// Judges sysctls that must all be on: live, at boot, and after `sysctl --system`. `what` names them together.
fn switched_on(facts: &Facts, what: &str, keys: &[String]) -> Fact<Option<Verdict>> {
    let Sysctls {
        interface,
        live,
        sources,
        unread,
    } = facts.sysctls()?;
    let (boot, reload) = (
        sources.at_boot(interface.as_deref()),
        sources.after_reload(interface.as_deref()),
    );
    // The keys after the first follow it, and would only repeat its cause.
    let off_now = keys.iter().find(|key| live.get(*key) != Some(&true));
    let off_at_boot = keys.iter().find(|key| !boot.get(key).on);
    if let Some(unread) = unread.as_ref().filter(|_| off_now.is_none()) {
        return Err(unread.clone());
    }
    let persist = |key: &str| format!("Put `{} = 1` in a file in /etc/sysctl.d", dotted(key));
    let cause = |key: &str, value: Value| match value.by {
        Some(line) => (vec![format!("{line} and is read last")], "Remove that line".to_owned()),
        None if sources.loader_is_masked => (
            vec!["systemd-sysctl.service is masked".to_owned()],
            "Run `systemctl unmask systemd-sysctl`".to_owned(),
        ),
        None if let Some(line) = sources.displacing(keys, interface.as_deref()) => (
            vec![format!("{line}, which is read last and is no number")],
            "Write 1 there".to_owned(),
        ),
        None => {
            let unread = sources
                .unread_at_boot(key)
                .map(|line| format!("{line}, and nothing reads that file at boot"));
            (
                [format!("nothing sets {} to 1 at boot", dotted(key))]
                    .into_iter()
                    .chain(unread)
                    .collect(),
                persist(key),
            )
        }
    };
    let (summary, mut evidence, by_hand) = match (off_now, off_at_boot) {
        (Some(key), None) => {
            let (summary, key) = (
                format!("{what} is off now, though the next boot will turn it on"),
                dotted(key),
            );
            (summary, Vec::new(), format!("Run `sysctl -w {key}=1`"))
        }
        (_, Some(key)) => {
            let (evidence, by_hand) = cause(key, boot.get(key));
            match off_now {
                Some(now) => (
                    format!("{what} is off, now and after a reboot"),
                    evidence,
                    format!("{by_hand} and run `sysctl -w {}=1`", dotted(now)),
                ),
                None => (
                    format!("{what} is on now, but will be off after a reboot"),
                    evidence,
                    by_hand,
                ),
            }
        }
        (None, None) => {
            let Some(key) = keys.iter().find(|key| !reload.get(key).on) else {
                return Ok(None);
            };
            let (evidence, by_hand) = cause(key, reload.get(key));
            let summary = format!("{what} is on, also after a reboot, but `sysctl --system` would turn it off");
            return Ok(Some(
                Verdict::warn(summary, facts.expected.or_apply(&by_hand)).citing(evidence),
            ));
        }
    };
    evidence.splice(..0, off_now.map(|key| format!("{} is 0", dotted(key))));
    if off_at_boot.is_some_and(|key| reload.get(key).on) {
        evidence.push("`sysctl --system` turns it on, which hides this until the reboot".to_owned());
    }
    Ok(Some(
        Verdict::fail(summary, facts.expected.or_apply(&by_hand)).citing(evidence),
    ))
}
