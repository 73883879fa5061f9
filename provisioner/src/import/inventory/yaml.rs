//! Parses an Ansible inventory in YAML format, and maps of variables such as those in `group_vars`.

use joinwright_model::text_file::{LocatedText, TextFile};

use super::groups::{Inventory, Variables};
use crate::import::findings::Findings;
use crate::import::yaml_item::{YamlItem, parse_documents};

/// Adds the file's hosts, groups and variables to `inventory`, and reports the parts that are invalid.
pub fn read(file: &TextFile, inventory: &mut Inventory, findings: &mut Findings) {
    for document in parse_documents(file, findings) {
        for (name, group) in document.entries() {
            read_group(name, &group, inventory, findings);
        }
    }
}

/// Returns the variables in `map`.
///
/// The only nested map that is imported is `loadbalancer_apiserver`, whose values get dotted names. Any other map or
/// list gets an empty value.
pub fn read_variables(map: &YamlItem) -> Variables {
    let mut variables = Variables::new();
    for (name, value) in map.entries() {
        if name == "loadbalancer_apiserver" {
            for (key, nested_value) in value.entries() {
                variables.insert(format!("{name}.{key}"), located_text(&nested_value));
            }
        } else {
            variables.insert(name.to_owned(), located_text(&value));
        }
    }
    variables
}

fn located_text(item: &YamlItem) -> LocatedText {
    LocatedText {
        text: item.text().to_owned(),
        location: item.location.clone(),
    }
}

fn read_group(name: &str, group: &YamlItem, inventory: &mut Inventory, findings: &mut Findings) {
    if !group.is_map() && !group.is_null() {
        findings.add_syntax_error(
            &group.location,
            "a group must be a map with the keys hosts, vars and children",
        );
        return;
    }

    for (key, value) in group.entries() {
        if !value.items().is_empty() {
            findings.add_syntax_error(&value.location, format!("{key} must be a map, not a list"));
            continue;
        }
        match key {
            "vars" => inventory.group_variables(name).extend(read_variables(&value)),
            "hosts" => read_hosts(name, &value, inventory, findings),
            "children" => read_children(name, &value, inventory, findings),
            _ => findings.add_syntax_error(
                &value.location,
                "a group may have only the keys hosts, vars and children",
            ),
        }
    }
}

fn read_hosts(group: &str, hosts: &YamlItem, inventory: &mut Inventory, findings: &mut Findings) {
    for (pattern, host) in entries_or_single_name(hosts) {
        if let Err(error) = inventory.add_hosts(pattern, group, &read_variables(&host), &host.location) {
            findings.add_syntax_error(&host.location, error);
        }
    }
}

fn read_children(parent: &str, children: &YamlItem, inventory: &mut Inventory, findings: &mut Findings) {
    for (name, child) in entries_or_single_name(children) {
        if let Err(error) = inventory.add_child_group(parent, name) {
            findings.add_syntax_error(&child.location, error);
        }
        // A single name has no definition to read.
        if children.is_map() {
            read_group(name, &child, inventory, findings);
        }
    }
}

/// Returns the entries of `hosts` or `children`. Ansible also accepts a single name there, instead of a map.
fn entries_or_single_name(item: &YamlItem) -> Vec<(&str, YamlItem)> {
    if item.text().is_empty() {
        item.entries().collect()
    } else {
        vec![(item.text(), item.clone())]
    }
}
