//! Turns each host that the imported files mention into an entry of the cluster file's `nodes`.

use joinwright_model::report::Status::Warn;

use super::settings::Settings;
use crate::import::findings::{ASSUMED, DISAGREEMENT, Findings};
use crate::import::state::keys::{IS_CONTROL_PLANE, IS_ETCD_MEMBER, IS_WORKER, RUNS_KUBELET, SECOND_ADDRESS};
use crate::import::state::{Guess, Host, Hosts};

/// Returns the settings of each host that has a role, sorted by name.
pub fn build_all(hosts: Hosts, etcd_mode: &str, findings: &mut Findings) -> Vec<Settings> {
    let has_node_list = hosts.all.iter().any(|host| host.has_node_object);
    let mut nodes: Vec<_> = hosts
        .all
        .into_iter()
        .filter_map(|host| build_node(host, etcd_mode, has_node_list, findings))
        .collect();
    nodes.sort_by_key(|node| node.text("name").map(str::to_owned));
    nodes
}

/// Returns one node's settings, or `None` if the host has no role. `has_node_list` says whether any Node was imported.
fn build_node(mut host: Host, etcd_mode: &str, has_node_list: bool, findings: &mut Findings) -> Option<Settings> {
    let display_name = display_name_of(&host);
    // Findings put this before a key, as in "cp1's address".
    let key_prefix = format!("{display_name}'s ");
    // These hints tell the user what to fill in, if no file gives the value and `<missing>` is written in its place.
    let etcd_name_hint = host
        .values
        .missing_value_hint_or("etcd.name", "the ETCD_NAME of this node's etcd member");
    let data_dir_hint = host
        .values
        .missing_value_hint_or("etcd.dataDir", "the ETCD_DATA_DIR of this node's etcd member");
    // A guess is a warning that a value was assumed (a fallback). Drop it if some imported file states the value.
    host.guesses.retain(|guess| {
        host.values
            .first_preferring_definite(guess.key)
            .is_some_and(|candidate| candidate.is_fallback)
    });
    // Pick one value for each key, and report where the files disagree.
    let mut node = Settings::from_chosen(host.values.choose_values(&key_prefix, findings));

    let roles = NodeRoles::take_from(&mut node, etcd_mode);
    if roles.names().is_empty() {
        let description = format!("the host {display_name}, which has no role when etcd.mode is {etcd_mode}");
        findings.warn_not_imported(&host.location, description);
        return None;
    }
    if has_node_list && !host.has_node_object && (roles.control_plane || roles.worker) {
        let message = format!("{display_name} is not among the cluster's Nodes");
        findings.add(DISAGREEMENT, Warn, &host.location, message);
    }
    let comment = None;
    node.set("roles", roles.names(), comment);

    report_guesses(&mut node, &host.guesses, &key_prefix, findings);
    node.write_node_placeholder_if_unset(&key_prefix, "name", "the node's host name", findings);
    let address_hint = "the IP address at which the other nodes reach this one";
    node.write_node_placeholder_if_unset(&key_prefix, "address", address_hint, findings);
    simplify_addresses(&mut node);

    if roles.etcd {
        node.write_node_placeholder_if_unset(&key_prefix, "etcd.name", &etcd_name_hint, findings);
        node.write_node_placeholder_if_unset(&key_prefix, "etcd.dataDir", &data_dir_hint, findings);
    } else {
        node.remove_subtree("etcd");
    }
    Some(node)
}

/// Returns what findings call the host, which is normally its name or its address.
///
/// If that is unknown or has unusual characters, this returns the file and line that first mention the host.
fn display_name_of(host: &Host) -> String {
    let is_usual = |c: char| c.is_ascii_alphanumeric() || ".:-_".contains(c);
    match host.name_or_address() {
        Some(display_name) if display_name.chars().all(is_usual) => display_name.to_owned(),
        _ => host.location.to_string(),
    }
}

/// The roles that a node has.
struct NodeRoles {
    control_plane: bool,
    etcd: bool,
    worker: bool,
}

impl NodeRoles {
    /// Derives the roles from flags such as `IS_WORKER`, which the import has stored among the host's settings.
    /// Removes those flags from `node`, because they are not keys of the cluster file.
    fn take_from(node: &mut Settings, etcd_mode: &str) -> Self {
        let mut take_flag = |key| node.remove(key).is_some_and(|setting| setting.value == true);
        let is_control_plane = take_flag(IS_CONTROL_PLANE);
        let is_worker = take_flag(IS_WORKER);
        let is_etcd_member = take_flag(IS_ETCD_MEMBER);
        let runs_kubelet = take_flag(RUNS_KUBELET);

        Self {
            control_plane: is_control_plane,
            etcd: is_etcd_member && etcd_mode == "systemd",
            worker: is_worker || (runs_kubelet && !is_control_plane),
        }
    }

    /// Returns the value of the node's `roles`.
    fn names(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        if self.control_plane {
            names.push("control-plane");
        }
        if self.etcd {
            names.push("etcd");
        }
        if self.worker {
            names.push("worker");
        }
        names
    }
}

/// Warns of each guessed value, and explains it in a comment.
fn report_guesses(node: &mut Settings, guesses: &[Guess], key_prefix: &str, findings: &mut Findings) {
    for guess in guesses {
        if let Some(setting) = node.get_mut(guess.key) {
            findings.add(ASSUMED, Warn, format!("{key_prefix}{}", guess.key), guess.explanation);
            setting.comment = Some(guess.explanation.to_owned());
        }
    }
}

/// Removes `ssh.host` if it only repeats `address`, and merges a dual-stack node's two addresses into one list.
fn simplify_addresses(node: &mut Settings) {
    if node.text("ssh.host") == node.text("address") {
        node.remove("ssh.host");
    }
    if let Some(second) = node.remove(SECOND_ADDRESS)
        && let Some(address) = node.get_mut("address")
    {
        address.value = vec![address.value.clone(), second.value].into();
    }
}
