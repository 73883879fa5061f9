//! Reads Ansible inventories, with the `group_vars` and `host_vars` beside them.

/// An inventory's groups and hosts, and the precedence of their variables.
mod groups;
/// Parses an inventory in INI format.
mod ini;
/// Turns the variables of Kubespray and Ansible into values for the cluster file.
mod kubespray;
/// Expands host patterns such as `w[01:20]`.
mod ranges;
/// Parses an inventory in YAML format, and files of variables.
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::text_file::TextFile;

use super::findings::Findings;
use super::input::ansible::{VARIABLES_FOLDERS, VariablesScope};
use super::input::{DetectedFile, FileKind, files_of_kind};
use super::state::ImportState;
use super::yaml_item::parse_documents;
use groups::{Inventory, VariablesByScope};

/// Kubespray's group of all Kubernetes nodes.
const CLUSTER_GROUP: &str = "k8s_cluster";

/// The groups that Kubespray puts into `CLUSTER_GROUP`, under their current and their older names.
const CLUSTER_SUBGROUPS: [&str; 4] = ["kube_control_plane", "kube_node", "kube-master", "kube-node"];

/// The Ansible files in one folder. Like Ansible, `import` treats them as one inventory.
#[derive(Default)]
struct InventoryFolder<'a> {
    ini_inventories: Vec<&'a TextFile>,
    yaml_inventories: Vec<&'a TextFile>,
    /// The files in the folder's `group_vars` and `host_vars`.
    variables_files: Vec<&'a TextFile>,
}

/// Reads those of `files` that are inventories or hold their variables.
pub fn read(files: &[DetectedFile<'_>], state: &mut ImportState) {
    let mut folders: BTreeMap<&str, InventoryFolder<'_>> = BTreeMap::new();
    for input in files_of_kind(files, FileKind::IniInventory) {
        let folder = folders.entry(folder_of_inventory(&input.file)).or_default();
        folder.ini_inventories.push(&input.file);
    }
    for input in files_of_kind(files, FileKind::YamlInventory) {
        let folder = folders.entry(folder_of_inventory(&input.file)).or_default();
        folder.yaml_inventories.push(&input.file);
    }
    for input in files_of_kind(files, FileKind::AnsibleVariables) {
        let folder = folders.entry(folder_of_variables(&input.file)).or_default();
        folder.variables_files.push(&input.file);
    }

    for folder in folders.values() {
        read_folder(folder, state);
    }
}

/// Returns an inventory's path without its file name.
fn folder_of_inventory(file: &TextFile) -> &str {
    file.path.strip_suffix(file.file_name()).unwrap_or_default()
}

/// Returns the part of the file's path before `group_vars` or `host_vars`.
fn folder_of_variables(file: &TextFile) -> &str {
    let positions = VARIABLES_FOLDERS.iter().filter_map(|name| file.path.find(name));
    &file.path[..positions.min().unwrap_or(0)]
}

fn read_folder(folder: &InventoryFolder<'_>, state: &mut ImportState) {
    let mut inventory = Inventory::default();
    for file in &folder.ini_inventories {
        ini::read(file, &mut inventory, &mut state.findings);
    }
    for file in &folder.yaml_inventories {
        yaml::read(file, &mut inventory, &mut state.findings);
    }
    add_cluster_group(&mut inventory, &folder.variables_files);

    let file_variables = read_variables_files(&folder.variables_files, &inventory, &mut state.findings);
    let mut matched_hosts = BTreeSet::new();
    for host in inventory.resolve_hosts(&file_variables) {
        kubespray::read_host(host, &mut matched_hosts, state);
    }
}

/// Adds the group `k8s_cluster`, which Kubespray creates when it runs.
///
/// It is added only if it has variables. Otherwise its only effect would be to change the other groups' precedence.
fn add_cluster_group(inventory: &mut Inventory, variables_files: &[&TextFile]) {
    let has_variables_file = variables_files
        .iter()
        .any(|file| VariablesScope::from_path(&file.path) == Some(VariablesScope::Group(CLUSTER_GROUP)));
    if !has_variables_file && inventory.group_variables(CLUSTER_GROUP).is_empty() {
        return;
    }

    for subgroup in CLUSTER_SUBGROUPS {
        // This fails if the inventory nests the groups the other way round. The user's nesting is then kept.
        let _ = inventory.add_child_group(CLUSTER_GROUP, subgroup);
    }
}

/// Reads the files in `group_vars` and `host_vars`, and reports those that cannot be used.
fn read_variables_files<'a>(
    files: &[&'a TextFile],
    inventory: &Inventory,
    findings: &mut Findings,
) -> VariablesByScope<'a> {
    let mut by_scope = VariablesByScope::new();
    for file in files {
        let Some(scope) = VariablesScope::from_path(&file.path).filter(|scope| inventory.contains(*scope)) else {
            let description = "the whole file, because no inventory beside it has that group or host";
            findings.warn_not_imported(&file.whole_file_location(), description);
            continue;
        };
        if file.text.starts_with("$ANSIBLE_VAULT") {
            findings.warn_not_imported(
                &file.whole_file_location(),
                "the whole file, because it is encrypted with Ansible Vault",
            );
            continue;
        }

        for document in parse_documents(file, findings) {
            by_scope
                .entry(scope)
                .or_default()
                .extend(yaml::read_variables(&document));
        }
    }
    by_scope
}
