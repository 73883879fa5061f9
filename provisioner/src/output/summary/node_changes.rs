//! Collects the changed settings and files of one node.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use joinwright_model::immutable::UNSET;
use joinwright_model::plan::Plan;
use serde::Serialize;

/// A value before and after the render.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ValueChange {
    pub old: String,
    pub new: String,
}

/// What a render changes for one node.
#[derive(Default)]
pub struct NodeChanges {
    /// The changed settings, by their keys in the cluster file. The old and new values are left out if they could hold
    /// a secret.
    pub settings: BTreeMap<String, Option<ValueChange>>,
    /// The files with a difference that `settings` does not account for.
    pub other_files: BTreeSet<String>,
    /// The old and new digest (a short hash) of the kubeadm settings that all nodes share, if they differ.
    pub kubeadm_digest_change: Option<ValueChange>,
}

impl NodeChanges {
    /// Records a changed setting without its values.
    pub fn add_setting(&mut self, key: &str) {
        self.settings.entry(key.to_owned()).or_default();
    }

    /// Records a changed setting with its values, which are printed.
    pub fn add_setting_with_values(&mut self, key: &str, old: impl Display, new: impl Display) {
        let values = ValueChange {
            old: old.to_string(),
            new: new.to_string(),
        };
        self.settings.insert(key.to_owned(), Some(values));
    }

    /// Records a file with a difference that no setting explains.
    pub fn add_unexplained_file(&mut self, name: &str) {
        self.other_files.insert(name.to_owned());
    }

    /// If `old` differs from `new`, records `key` as changed and copies `new` into `old`. Any difference that remains
    /// afterwards is one that no setting explains.
    pub fn record_and_copy<T: PartialEq + Clone>(&mut self, key: &str, old: &mut T, new: &T) {
        if old != new {
            self.add_setting(key);
            old.clone_from(new);
        }
    }

    /// Like [`Self::record_and_copy`], and also records the values.
    pub fn record_values_and_copy<T: PartialEq + Clone + Display>(&mut self, key: &str, old: &mut T, new: &T) {
        if old != new {
            self.add_setting_with_values(key, &old, new);
            old.clone_from(new);
        }
    }

    /// Like [`Self::record_values_and_copy`], for a setting that may be unset.
    pub fn record_optional_and_copy<T: PartialEq + Clone + Display>(
        &mut self,
        key: &str,
        old: &mut Option<T>,
        new: &Option<T>,
    ) {
        let describe = |value: &Option<T>| value.as_ref().map_or(UNSET.to_owned(), T::to_string);
        if old != new {
            self.add_setting_with_values(key, describe(old), describe(new));
            old.clone_from(new);
        }
    }

    /// Whether a recorded setting has a key that starts with `prefix`.
    pub fn has_setting_under(&self, prefix: &str) -> bool {
        self.settings.keys().any(|key| key.starts_with(prefix))
    }

    /// Whether nothing has been recorded.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.other_files.is_empty() && self.kubeadm_digest_change.is_none()
    }
}

/// The old and the new digest of the setting `key`, if both plans have such a digest and the two differ. A `Plan` is
/// what a bundle says about its node and the cluster.
pub fn changed_digest(key: &str, old: &Plan, new: &Plan) -> Option<ValueChange> {
    let digests = ValueChange {
        old: old.digests.get(key)?.clone(),
        new: new.digests.get(key)?.clone(),
    };
    if digests.old == digests.new {
        None
    } else {
        Some(digests)
    }
}
