//! An inventory in YAML.

use joinwright_model::text_file::{Located, TextFile};

use super::groups::{Inventory, Variables};
use crate::import::findings::Findings;
use crate::import::yaml_item;
use crate::import::yaml_item::Item;

pub fn variables(map: &Item) -> Variables {
    let located = |value: &Item| Located {
        text: value.text().to_owned(),
        place: value.place.clone(),
    };
    let mut found = Variables::new();
    for (name, value) in map.entries() {
        if name == "loadbalancer_apiserver" {
            found.extend(
                value
                    .entries()
                    .map(|(key, value)| (format!("{name}.{key}"), located(&value))),
            );
        } else {
            found.insert(name.to_owned(), located(&value));
        }
    }
    found
}

fn group(name: &str, item: &Item, inventory: &mut Inventory, findings: &mut Findings) {
    if !item.is_map() && !item.is_null() {
        return findings.syntax(&item.place, "a group is a map of hosts, vars and children");
    }
    for (key, value) in item.entries() {
        // One name may stand for a map of it.
        let lone = Some((value.text(), value.clone())).filter(|(text, _)| !text.is_empty());
        let entries = value.entries().chain(lone);
        match key {
            _ if !value.items().is_empty() => findings.syntax(&value.place, format!("{key} is a map, not a list")),
            "vars" => inventory.group(name).variables.extend(variables(&value)),
            "hosts" => entries
                .for_each(|(pattern, own)| inventory.add_hosts(pattern, name, &variables(&own), &own.place, findings)),
            "children" => {
                for (child, own) in entries {
                    inventory.nest(child, name, &own.place, findings);
                    if value.is_map() {
                        group(child, &own, inventory, findings);
                    }
                }
            }
            _ => findings.syntax(&value.place, "a group has only hosts, vars and children"),
        }
    }
}

pub fn read(file: &TextFile, inventory: &mut Inventory, findings: &mut Findings) {
    for document in yaml_item::parse(file, findings) {
        document
            .entries()
            .for_each(|(name, item)| group(name, &item, inventory, findings));
    }
}
