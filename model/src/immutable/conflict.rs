//! Compares the old and new values of the immutable settings, and finds the changes that are refused.

use std::fmt;

use super::keys::{ImmutableValues, UNSET, parse_roles_value};
use super::table::{
    ADD_ETCD_ROLE_ADVICE, IMMUTABLE_SETTINGS, ImmutableSetting, REJOIN_ADVICE, REMOVE_ETCD_ROLE_ADVICE, RefusedChanges,
};
use crate::names::Role;
use crate::versions::{EtcdVersion, Version};

/// A refused change to an immutable setting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub setting: &'static ImmutableSetting,
    pub old: String,
    pub new: String,
}

impl Conflict {
    /// Returns how to make the change safely, which may be a numbered list on several lines.
    ///
    /// The caller replaces the placeholder `NAME` with the node's name.
    pub fn advice(&self) -> &'static str {
        if self.setting.refused == RefusedChanges::UnsafeRoleChange
            && let Some(advice) = advice_for_role_change(&self.old, &self.new)
        {
            return advice;
        }
        self.setting.advice
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The value of `network.cni` is "PLUGIN with ENCAPSULATION", which reads badly if there is no encapsulation.
        let old = self.old.trim_end_matches(" with none");
        let new = self.new.trim_end_matches(" with none");
        let key = self.setting.key;
        let reason = self.setting.reason;
        write!(formatter, "{key} cannot change from {old} to {new}: {reason}")
    }
}

/// Returns the refused changes, in the order of `IMMUTABLE_SETTINGS`. A setting that either side lacks is skipped.
pub fn find_conflicts(old_values: &ImmutableValues, new_values: &ImmutableValues) -> Vec<Conflict> {
    let mut conflicts = Vec::new();
    for setting in IMMUTABLE_SETTINGS {
        if let Some(old) = old_values.get(setting.key)
            && let Some(new) = new_values.get(setting.key)
            && is_refused(setting, old, new)
        {
            conflicts.push(Conflict {
                setting,
                old: old.clone(),
                new: new.clone(),
            });
        }
    }
    conflicts
}

fn is_refused(setting: &ImmutableSetting, old: &str, new: &str) -> bool {
    match setting.refused {
        RefusedChanges::All => old != new,
        RefusedChanges::Removal => old != UNSET && new == UNSET,
        RefusedChanges::AllOnceSet => old != UNSET && old != new,
        RefusedChanges::DowngradeOrSkippedMinor => is_downgrade_or_skips_a_minor(old, new),
        RefusedChanges::UnsafeRoleChange => advice_for_role_change(old, new).is_some(),
    }
}

/// Whether going from `old` to `new` is a downgrade or skips a minor version. It is false if either cannot be parsed.
fn is_downgrade_or_skips_a_minor(old: &str, new: &str) -> bool {
    let Some((old_minor, old_patch)) = parse_minor_and_patch(old) else {
        return false;
    };
    let Some((new_minor, new_patch)) = parse_minor_and_patch(new) else {
        return false;
    };

    if old_minor != new_minor {
        let is_next_minor = new_minor.checked_sub(old_minor) == Some(1);
        return !is_next_minor;
    }
    match (old_patch, new_patch) {
        (Some(old_patch), Some(new_patch)) => new_patch < old_patch,
        _ => false,
    }
}

/// Returns the minor and patch numbers of a version or an image tag. An etcd version such as `3.5` has no patch number.
fn parse_minor_and_patch(text: &str) -> Option<(u32, Option<u32>)> {
    if let Some(version) = Version::find_in(text) {
        return Some((version.minor, Some(version.patch)));
    }
    let etcd_version: EtcdVersion = text.parse().ok()?;
    Some((etcd_version.minor, None))
}

/// Returns how to make a refused change of roles safely, or `None` if the change is allowed.
fn advice_for_role_change(old: &str, new: &str) -> Option<&'static str> {
    let old = parse_roles_value(old);
    let new = parse_roles_value(new);

    // A host that runs only etcd has not joined Kubernetes yet, so it may still do so in any role.
    if old.runs_kubelet() {
        let changes_control_plane_role = old.has(Role::ControlPlane) != new.has(Role::ControlPlane);
        if changes_control_plane_role || !new.runs_kubelet() {
            return Some(REJOIN_ADVICE);
        }
    }

    if !old.has(Role::Etcd) && new.has(Role::Etcd) {
        return Some(ADD_ETCD_ROLE_ADVICE);
    }
    if old.has(Role::Etcd) && !new.has(Role::Etcd) {
        return Some(REMOVE_ETCD_ROLE_ADVICE);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::super::keys::{
        ENCRYPTION_PROVIDER_CONFIG, ETCD_DATA_DIR, ETCD_VERSION, KUBERNETES_VERSION, ROLES, STACKED_ETCD_IMAGE_TAG,
    };
    use super::*;

    #[test]
    fn only_unsafe_changes_are_refused() {
        for (key, old, new, is_refused) in [
            (KUBERNETES_VERSION, "1.34.3", "1.34.4", false),
            (KUBERNETES_VERSION, "1.34.3", "1.35.0", false),
            (KUBERNETES_VERSION, "1.34.3", "1.34.2", true),
            (KUBERNETES_VERSION, "1.34.3", "1.33.9", true),
            (KUBERNETES_VERSION, "1.34.3", "1.36.0", true),
            (ETCD_VERSION, "3.5", "3.5.1", false),
            (ETCD_VERSION, "3.5.30", "3.5", false),
            (ETCD_VERSION, "3.5.30", "3.6", false),
            (ETCD_VERSION, "3.4", "3.6", true),
            (ETCD_VERSION, "3.6.1", "3.5", true),
            (STACKED_ETCD_IMAGE_TAG, "3.5.21-0", "v3.6.4-0", false),
            (STACKED_ETCD_IMAGE_TAG, "3.6.4-0", "3.5.21-0", true),
            (ENCRYPTION_PROVIDER_CONFIG, UNSET, "/a", false),
            (ENCRYPTION_PROVIDER_CONFIG, "/a", "/b", false),
            (ENCRYPTION_PROVIDER_CONFIG, "/a", UNSET, true),
            (ROLES, "control-plane", "control-plane,worker", false),
            (ROLES, "control-plane,etcd,worker", "control-plane,etcd", false),
            (ROLES, "etcd", "control-plane,etcd", false),
            (ROLES, "etcd", "etcd,worker", false),
            (ROLES, "control-plane", "worker", true),
            (ROLES, "worker", "control-plane,worker", true),
            (ROLES, "worker", "etcd,worker", true),
            (ROLES, "control-plane,etcd", "control-plane", true),
            (ROLES, "etcd,worker", "etcd", true),
            (ETCD_DATA_DIR, "/a", "/a", false),
            (ETCD_DATA_DIR, "/a", "/b", true),
        ] {
            let values = |value: &str| ImmutableValues::from([(key.to_owned(), value.to_owned())]);
            assert_eq!(
                !find_conflicts(&values(old), &values(new)).is_empty(),
                is_refused,
                "{key}: {old} to {new}"
            );
            assert_eq!(find_conflicts(&ImmutableValues::new(), &values(new)), [], "{key}");
        }
    }
}
