//! Converts firewalld's direct rules, which are iptables arguments in `direct.xml`, to the input of `iptables-restore`.

use anyhow::Result;
use joinwright_model::net::Family;
use joinwright_model::text_file::TextFile;
use roxmltree::Node;

use super::config::{number_attribute, parse_xml};

/// The chains and rules that `file`, a `direct.xml`, has for `family`, in `iptables-restore` form.
pub fn direct_rules(file: &TextFile, family: Family) -> Result<String> {
    let document = parse_xml(file)?;
    let mut elements: Vec<_> = document.root_element().children().collect();
    elements.retain(|element| element.attribute("ipv").and_then(|name| name.parse().ok()) == Some(family));
    // Chains come first, so that rules can jump to them.
    elements.sort_by_key(|element| (!element.has_tag_name("chain"), number_attribute(*element, "priority")));
    Ok(elements.into_iter().map(convert_element).collect())
}

/// Converts an element to two lines: one that selects the table, and the command.
fn convert_element(element: Node<'_, '_>) -> String {
    let table = element.attribute("table").unwrap_or("filter");
    // firewalld runs a chain such as `INPUT_direct` from `INPUT`, so its rules are treated as being in `INPUT`.
    let chain = element
        .attribute("chain")
        .unwrap_or_default()
        .trim_end_matches("_direct");
    let arguments = element.text().unwrap_or_default().trim();
    match element.tag_name().name() {
        "chain" => format!("*{table}\n-N {chain}\n"),
        "rule" => format!("*{table}\n-A {chain} {arguments}\n"),
        _ => convert_passthrough(arguments),
    }
}

/// Converts a `<passthrough>`, which is a whole command line and may name its table with `-t`.
fn convert_passthrough(arguments: &str) -> String {
    if let Some((before, after)) = arguments.split_once("-t ").or(arguments.split_once("--table "))
        && (before.is_empty() || before.ends_with(' '))
    {
        let (table, rest) = after.split_once(' ').unwrap_or((after, ""));
        return format!("*{table}\n{before}{rest}\n");
    }
    format!("*filter\n{arguments}\n")
}
