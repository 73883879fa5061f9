//! Validates `kubeletExtraArgs`, at the top level, in a node and in a pool.

use std::collections::BTreeMap;

use joinwright_model::InvalidValue;
use joinwright_model::names::Roles;

use super::reserved::{RESERVED_KUBELET_FLAGS, check_not_reserved};
use crate::config::cluster::File;
use crate::config::parsed::Flags;
use crate::config::validate::duplicates::report_duplicates;
use crate::config::validate::node_entries::NodeEntry;
use crate::yaml::{Field, Located, Problems, Text};

/// The valid flags of one `kubeletExtraArgs`, by name.
pub type KubeletFlags<'a> = BTreeMap<String, &'a Located<Text>>;

/// Returns the flags in one `kubeletExtraArgs`.
pub fn validate<'a>(field: &'a Field<Flags>, problems: &mut Problems) -> KubeletFlags<'a> {
    let mut flags = Vec::new();
    for (name, value) in field.get().map_or(&[][..], |flags| &flags.0) {
        // The kubelet treats `_` in a flag's name as `-`.
        let name = name.replace('_', "-");
        if problems
            .ok_or_report(&value.location, check_flag(&name, value.as_str()))
            .is_some()
        {
            flags.push((name, value));
        }
    }
    let names = flags.iter().map(|(name, value)| (name, &value.location));
    report_duplicates(names, "flag", "Keep one of the two.", problems);
    flags.into_iter().collect()
}

fn check_flag(name: &str, value: &str) -> Result<(), InvalidValue> {
    check_not_reserved(name, RESERVED_KUBELET_FLAGS)?;

    // kubeadm joins the flags into one variable of an environment file, without quoting them.
    let is_unsafe = |c: char| c.is_whitespace() || c.is_control() || "\"'\\".contains(c);
    if name.contains(is_unsafe) || value.contains(is_unsafe) {
        return Err(InvalidValue::new(
            "kubeadm cannot pass a space, a quote or a backslash to the kubelet",
            "Remove it, or use the matching field of `kubeletConfiguration`.",
        ));
    }
    Ok(())
}

/// Returns a node's flags: its own, and the `shared` ones that it does not override.
pub fn for_node(
    node: &NodeEntry<'_>,
    shared: &KubeletFlags<'_>,
    files: &[File],
    problems: &mut Problems,
) -> BTreeMap<String, String> {
    let Some(roles) = node.roles.as_ref().filter(|roles| roles.runs_kubelet()) else {
        return BTreeMap::new();
    };
    for_roles(&node.parsed.kubelet_extra_args, roles, shared, files, problems)
}

/// Like [`for_node`], for hosts that have these roles and the flags `own`.
pub fn for_roles(
    own: &Field<Flags>,
    roles: &Roles,
    shared: &KubeletFlags<'_>,
    files: &[File],
    problems: &mut Problems,
) -> BTreeMap<String, String> {
    let mut flags = shared.clone();
    flags.extend(validate(own, problems));

    let mut values = BTreeMap::new();
    for (name, value) in flags {
        let is_withheld = |file: &File| file.path.as_str() == value.as_str() && !file.is_for(roles);
        if files.iter().any(is_withheld) {
            problems.add_error(
                &value.location,
                "`files` does not give this file to every node that has this flag",
                "List those nodes' roles in the file's `roles`.",
            );
        }
        values.insert(name, value.as_str().to_owned());
    }
    values
}
