//! Compares how `joinwright import` and `ansible-inventory` read generated Ansible inventories.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::join;
use joinwright_tests::{Host, Lab};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::helpers::generate;

/// The groups that every generated inventory has.
const GROUP_NAMES: [&str; 6] = ["all", "kube_node", "kube_control_plane", "a", "b", "c"];
/// Kubespray's groups, and the role that `import` gives to the hosts in each.
const ROLE_OF_GROUP: [(&str, &str); 2] = [("kube_control_plane", "control-plane"), ("kube_node", "worker")];
/// A regular expression for a host entry: a name or a range of names, sometimes with a port.
/// The empty alternatives after `:2200` make the port rarer.
const HOST_PATTERN: &str = r"(w[1-3]|w\[1:3\]|w\[0[1-3]:1[0-2]:5\]|w\[a:c\]-\[0:1\]\.example)(:2200|||)|w\[:2\]";

/// A variable's name and value.
type Variable = (&'static str, String);

/// The generated content of one group.
#[derive(Debug)]
struct Group {
    /// Each host entry, with its own variables.
    hosts: BTreeMap<String, Vec<Variable>>,
    /// The group's variables in the inventory itself.
    variables: Vec<Variable>,
    /// The variables for a file in group_vars, and for one in host_vars.
    file_variables: Vec<Variable>,
    /// For each of `GROUP_NAMES`, whether it is a child. Only groups later in that list count, to avoid cycles.
    is_child: Vec<bool>,
}

#[test]
fn inventories_are_read_as_ansible_reads_them() {
    let lab = Lab::default();
    let last_address_byte = 11;
    let host = lab.boot("any", last_address_byte);
    let inventories = generate(24, prop::collection::vec(any_group(), GROUP_NAMES.len()));

    for (number, groups) in inventories.iter().enumerate() {
        // The inventories alternate between INI and YAML, and two of every four also have variable files.
        let (file_name, text) = if number % 2 == 0 {
            ("hosts", format_as_ini(groups))
        } else {
            ("hosts.yaml", format_as_yaml(groups))
        };
        let path = format!("{number}/{file_name}");
        lab.write(&path, &text);
        if number % 4 > 1 {
            write_variable_files(&lab, &number.to_string(), groups);
        }

        let from_ansible = read_nodes_with_ansible(&host, &path);
        let from_joinwright = read_nodes_with_joinwright(&lab, &path);
        assert_eq!(from_joinwright, from_ansible, "{path}:\n{text}");
    }
}

/// Generates one SSH variable, or none.
fn any_variables() -> impl Strategy<Value = Vec<Variable>> {
    let variable = prop_oneof![
        (Just("ansible_user"), "[a-z]{3}x"),
        (Just("ansible_port"), "2[0-9]{3}"),
        (Just("ansible_host"), "h[a-z]{6}")
    ];
    prop::collection::vec(variable, 0..2)
}

fn any_group() -> impl Strategy<Value = Group> {
    let hosts = prop::collection::btree_map(HOST_PATTERN, any_variables(), 1..3);
    let priority = prop::option::weighted(0.2, (Just("ansible_group_priority"), "[2-9]"));
    let is_child = prop::collection::vec(prop::bool::weighted(0.4), GROUP_NAMES.len());

    let parts = (hosts, any_variables(), priority, any_variables(), is_child);
    parts.prop_map(|(hosts, mut variables, priority, file_variables, is_child)| {
        variables.extend(priority);
        Group {
            hosts,
            variables,
            file_variables,
            is_child,
        }
    })
}

/// Returns the names of the children of the group at `index`.
fn child_names(groups: &[Group], index: usize) -> impl Iterator<Item = &'static str> {
    (index + 1..GROUP_NAMES.len())
        .filter(move |child| groups[index].is_child[*child])
        .map(|child| GROUP_NAMES[child])
}

/// Formats the inventory as INI, with comments and with each kind of quote.
fn format_as_ini(groups: &[Group]) -> String {
    let mut text = String::new();
    for (index, (name, group)) in GROUP_NAMES.iter().zip(groups).enumerate() {
        let quote = ["", "'", "\""][index % 3];

        text += &format!("[{name}] # hosts\n");
        for (pattern, host_variables) in &group.hosts {
            text += pattern;
            for (key, value) in host_variables {
                text += &format!("\t{key}={quote}{value}{quote}");
            }
            text += "  # it's a host\n";
        }

        text += &format!("; variables\n[{name}:vars]\n");
        for (key, value) in &group.variables {
            text += &format!(" {key}={quote}{value}{quote}\n");
        }

        text += &format!("[{name}:children]\n");
        for child in child_names(groups, index) {
            text += &format!("{child}\n");
        }
    }
    text
}

fn format_as_yaml(groups: &[Group]) -> String {
    let mut text = String::new();
    for (index, (name, group)) in GROUP_NAMES.iter().zip(groups).enumerate() {
        text += &format!("{name}:\n");
        text += &format!("  vars: {}\n", format_as_yaml_map(&group.variables));

        text += "  hosts:\n";
        for (pattern, host_variables) in &group.hosts {
            text += &format!("    '{pattern}': {}\n", format_as_yaml_map(host_variables));
        }

        text += "  children:\n";
        for child in child_names(groups, index) {
            text += &format!("    {child}:\n");
        }
    }
    text
}

/// Formats variables on one line, as in `{a: 1, b: 2}`.
fn format_as_yaml_map(variables: &[Variable]) -> String {
    let entries = variables.iter().map(|(key, value)| format!("{key}: {value}"));
    format!("{{{}}}", join(entries, ", "))
}

/// Writes each group's `file_variables` to group_vars, and to the host_vars of the host w1.
fn write_variable_files(lab: &Lab, folder: &str, groups: &[Group]) {
    for (name, group) in GROUP_NAMES.iter().zip(groups) {
        let variables = format_as_yaml_map(&group.file_variables);
        lab.write(&format!("{folder}/group_vars/{name}.yml"), &variables);
        lab.write(&format!("{folder}/host_vars/w1/{name}.yml"), &variables);
    }
}

/// Returns `[name, roles, [user, port, host]]` for each node of the cluster file that `import` prints.
fn read_nodes_with_joinwright(lab: &Lab, path: &str) -> Vec<Value> {
    let imported = lab.joinwright(&["import", path, "-o", "json"]).json();
    let cluster_file: Value = serde_yaml::from_str(imported["clusterFile"].as_str().unwrap()).unwrap();

    let mut nodes = Vec::new();
    for node in cluster_file["nodes"].as_array().unwrap() {
        let ssh = &node["ssh"];
        nodes.push(json!([
            node["name"],
            node["roles"],
            [ssh["user"], ssh["port"], ssh["host"]]
        ]));
    }
    nodes
}

/// Returns `[name, roles, [user, port, host]]` for each host that Ansible puts in a group with a role, sorted by name.
fn read_nodes_with_ansible(host: &Host<'_>, path: &str) -> Vec<Value> {
    let list_inventory =
        format!("LC_ALL=C.UTF-8 ANSIBLE_INVENTORY_UNPARSED_FAILED=1 ansible-inventory -i /lab/share/{path} --list");
    let inventory = host.run(&list_inventory).exits(0).json();
    let host_names: BTreeSet<_> = GROUP_NAMES
        .iter()
        .flat_map(|group| list_names(&inventory[group]["hosts"]))
        .collect();

    let mut nodes = Vec::new();
    for name in host_names {
        let roles: Vec<_> = ROLE_OF_GROUP
            .iter()
            .filter(|(group, _)| is_in_group(&inventory, group, name))
            .map(|(_, role)| role)
            .collect();
        if !roles.is_empty() {
            let ssh = ["ansible_user", "ansible_port", "ansible_host"].map(|key| host_variable(&inventory, name, key));
            nodes.push(json!([name, roles, ssh]));
        }
    }
    nodes
}

/// Returns the strings in a JSON array. `array` may be null, because Ansible leaves out an empty array.
fn list_names(array: &Value) -> Vec<&str> {
    let names = array.as_array().into_iter().flatten();
    names.map(|name| name.as_str().unwrap()).collect()
}

/// Whether Ansible lists the host in `group`, or in a group below it.
fn is_in_group(inventory: &Value, group: &str, host_name: &str) -> bool {
    if list_names(&inventory[group]["hosts"]).contains(&host_name) {
        return true;
    }
    let children = list_names(&inventory[group]["children"]);
    children.iter().any(|child| is_in_group(inventory, child, host_name))
}

/// Returns the value that Ansible gives to a host's variable, as text.
fn host_variable(inventory: &Value, host_name: &str, key: &str) -> Option<String> {
    let value = &inventory["_meta"]["hostvars"][host_name][key];
    if value.is_null() {
        return None;
    }
    // Ansible wraps some strings in an object, to mark that they must not be used as templates.
    let value = value.get("__ansible_unsafe").unwrap_or(value);
    Some(value.to_string().replace('"', ""))
}
