//! Validates the top-level `ssh` section, and merges it with a node's own.

use crate::config::cluster::Ssh;
use crate::config::parsed;
use crate::yaml::Problems;

/// Reports `ssh.host` at the top level, where it would apply to every node.
pub fn check_top_level(section: Option<&parsed::Ssh>, problems: &mut Problems) {
    if let Some(location) = section.and_then(|section| section.host.location()) {
        problems.add_error(
            location,
            "Ansible would connect to this one host for every node",
            "Move it to a node's own `ssh`.",
        );
    }
}

/// Takes each setting from the node's section, or else from the top-level section.
pub fn merge(node_section: Option<&parsed::Ssh>, top_level: Option<&parsed::Ssh>) -> Ssh {
    let sections = || node_section.into_iter().chain(top_level);
    Ssh {
        host: sections().find_map(|ssh| ssh.host.get()).map(|host| host.0.clone()),
        user: sections().find_map(|ssh| ssh.user.get()).map(|user| user.0.clone()),
        port: sections().find_map(|ssh| ssh.port.get()).map(|port| port.0),
        key_file: sections().find_map(|ssh| ssh.key_file.get()).map(|path| path.0.clone()),
        jump_host: sections()
            .find_map(|ssh| ssh.jump_host.get())
            .map(|host| host.0.clone()),
    }
}
