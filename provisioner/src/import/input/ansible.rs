//! Naming conventions of Ansible inventories: the role that a group's name implies, and the group or host that a file
//! of variables applies to.

const GROUP_VARS: &str = "group_vars";
const HOST_VARS: &str = "host_vars";

/// The folders of variables that Ansible reads beside an inventory.
pub const VARIABLES_FOLDERS: [&str; 2] = [GROUP_VARS, HOST_VARS];

/// The role that a group gives to its hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupRole {
    ControlPlane,
    Worker,
    Etcd,
}

/// Returns the role that a group's name implies.
///
/// Many spellings are accepted: `kube-controlplane`, `k8s_masters` and `control_plane_nodes` all mean control planes.
pub fn role_of_group(group: &str) -> Option<GroupRole> {
    let lowercase = group.to_lowercase().replace(['-', '_'], "");
    let unprefixed = strip_any_prefix(&lowercase, &["kubernetes", "kube", "k8s"]);
    let singular = strip_any_suffix(unprefixed, &["s"]);
    if singular == "node" {
        return Some(GroupRole::Worker);
    }

    match strip_any_suffix(singular, &["node", "host", "server", "member"]) {
        "controlplane" | "master" => Some(GroupRole::ControlPlane),
        "worker" | "minion" => Some(GroupRole::Worker),
        "etcd" | "etcdcluster" => Some(GroupRole::Etcd),
        _ => None,
    }
}

/// The group or host that a file in `group_vars` or `host_vars` applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum VariablesScope<'a> {
    Group(&'a str),
    Host(&'a str),
}

impl<'a> VariablesScope<'a> {
    /// Reads the scope from a path such as `group_vars/all.yml` or `host_vars/cp1/main.yml`. Returns `None` for a path
    /// that is in neither folder.
    pub fn from_path(path: &'a str) -> Option<Self> {
        let mut parts = path.split('/');
        let folder = parts.find(|part| VARIABLES_FOLDERS.contains(part))?;
        let name = strip_any_suffix(parts.next()?, &[".yml", ".yaml", ".json"]);
        if folder == HOST_VARS {
            Some(Self::Host(name))
        } else {
            Some(Self::Group(name))
        }
    }
}

/// Removes the first of `prefixes` that `text` starts with, if any.
fn strip_any_prefix<'a>(text: &'a str, prefixes: &[&str]) -> &'a str {
    let stripped = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
    stripped.unwrap_or(text)
}

/// Removes the first of `suffixes` that `text` ends with, if any.
fn strip_any_suffix<'a>(text: &'a str, suffixes: &[&str]) -> &'a str {
    let stripped = suffixes.iter().find_map(|suffix| text.strip_suffix(suffix));
    stripped.unwrap_or(text)
}
