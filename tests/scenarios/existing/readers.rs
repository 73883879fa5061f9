//! Our readers against the real programs, on generated input.

use std::collections::BTreeMap;

use joinwright_model::systemd::parse_environment_file;
use joinwright_model::text_file::TextFile;
use joinwright_tests::Lab;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

const SCALE: usize = if cfg!(feature = "full") { 10 } else { 1 };

fn generate<S: Strategy>(number: usize, strategy: S) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..number * SCALE)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .collect()
}

#[test]
fn environment_files_are_read_as_systemd_does() {
    let line =
        r#"(X[ABC]=| X[AB] = |export XA=|[#;]|1X=|X-A=|)(["'\\ \t#$=`;]|[a-cé]{1,3}|"a b"|'c'|\\\n){0,6}(\n|\n|\r\n)"#;
    let files = generate(300, prop::collection::vec(line, 1..6).prop_map(|lines| lines.concat()));
    let lab = Lab::default();
    files
        .iter()
        .enumerate()
        .for_each(|(number, text)| lab.write(&format!("env/{number}"), text));
    let host = lab.boot("any", 11);
    for (number, text) in files.iter().enumerate() {
        let shown = host
            .run(&format!(
                "systemd-run -qP -p EnvironmentFile=/lab/share/env/{number} env -0"
            ))
            .exits(0)
            .stdout;
        let theirs: BTreeMap<_, _> = shown
            .split('\0')
            .filter_map(|it| it.split_once('='))
            .filter(|(key, _)| key.len() <= 3 && key.contains('X'))
            .collect();
        let read = parse_environment_file(&TextFile::new("", text));
        let ours: BTreeMap<_, _> = read
            .iter()
            .map(|it| (&*it.key, &*it.value))
            .filter(|(key, _)| key.len() <= 3 && key.contains('X'))
            .collect();
        assert_eq!(ours, theirs, "{text:?}");
    }
}

const GROUPS: [&str; 6] = ["all", "kube_node", "kube_control_plane", "a", "b", "c"];

/// A variable's name and value.
type Variable = (&'static str, String);

#[derive(Debug)]
struct Group {
    hosts: BTreeMap<String, Vec<Variable>>,
    variables: Vec<Variable>,
    in_file: Vec<Variable>,
    /// Of the groups after it, so that there is no circle.
    children: Vec<bool>,
}

fn group() -> impl Strategy<Value = Group> {
    let variables = || {
        let variable = prop_oneof![
            (Just("ansible_user"), "[a-z]{3}x"),
            (Just("ansible_port"), "2[0-9]{3}"),
            (Just("ansible_host"), "h[a-z]{6}")
        ];
        prop::collection::vec(variable, 0..2)
    };
    let pattern = r"(w[1-3]|w\[1:3\]|w\[0[1-3]:1[0-2]:5\]|w\[a:c\]-\[0:1\]\.example)(:2200|||)|w\[:2\]";
    let priority = prop::option::weighted(0.2, (Just("ansible_group_priority"), "[2-9]"));
    (
        prop::collection::btree_map(pattern, variables(), 1..3),
        variables(),
        priority,
        variables(),
        prop::collection::vec(prop::bool::weighted(0.4), 6),
    )
        .prop_map(|(hosts, variables, priority, in_file, children)| Group {
            hosts,
            variables: [variables, Vec::from_iter(priority)].concat(),
            in_file,
            children,
        })
}

fn children(groups: &[Group], index: usize) -> impl Iterator<Item = &'static str> {
    (index + 1..GROUPS.len())
        .filter(move |child| groups[index].children[*child])
        .map(|child| GROUPS[child])
}

fn as_ini(groups: &[Group]) -> String {
    let mut text = String::new();
    for (index, (name, group)) in GROUPS.iter().zip(groups).enumerate() {
        let quote = ["", "'", "\""][index % 3];
        let assigned = |variables: &[Variable], around: (&str, &str)| -> String {
            variables
                .iter()
                .map(|(key, value)| format!("{}{key}={quote}{value}{quote}{}", around.0, around.1))
                .collect()
        };
        text += &format!("[{name}] # hosts\n");
        text.extend(
            group
                .hosts
                .iter()
                .map(|(pattern, own)| format!("{pattern}{}  # it's a host\n", assigned(own, ("\t", "")))),
        );
        text += &format!(
            "; variables\n[{name}:vars]\n{}[{name}:children]\n",
            assigned(&group.variables, (" ", "\n"))
        );
        text.extend(children(groups, index).map(|child| format!("{child}\n")));
    }
    text
}

fn flow(variables: &[Variable]) -> String {
    format!(
        "{{{}}}",
        joinwright_model::join(variables.iter().map(|(key, value)| format!("{key}: {value}")), ", ")
    )
}

fn as_yaml(groups: &[Group]) -> String {
    let mut text = String::new();
    for (index, (name, group)) in GROUPS.iter().zip(groups).enumerate() {
        text += &format!("{name}:\n  vars: {}\n  hosts:\n", flow(&group.variables));
        text.extend(
            group
                .hosts
                .iter()
                .map(|(pattern, own)| format!("    '{pattern}': {}\n", flow(own))),
        );
        text += "  children:\n";
        text.extend(children(groups, index).map(|child| format!("    {child}:\n")));
    }
    text
}

fn holds(listed: &Value, group: &str, host: &str) -> bool {
    let names = |key: &str| listed[group][key].as_array().cloned().unwrap_or_default();
    names("hosts").contains(&json!(host))
        || names("children")
            .iter()
            .any(|child| holds(listed, child.as_str().unwrap(), host))
}

#[test]
fn inventories_are_read_as_ansible_does() {
    let lab = Lab::default();
    let host = lab.boot("any", 11);
    for (number, groups) in generate(24, prop::collection::vec(group(), GROUPS.len()))
        .iter()
        .enumerate()
    {
        let (path, text) = if number % 2 == 0 {
            ("hosts", as_ini(groups))
        } else {
            ("hosts.yaml", as_yaml(groups))
        };
        let path = format!("{number}/{path}");
        lab.write(&path, &text);
        for (name, group) in GROUPS.iter().zip(groups).filter(|_| number % 4 > 1) {
            lab.write(&format!("{number}/group_vars/{name}.yml"), flow(&group.in_file));
            lab.write(&format!("{number}/host_vars/w1/{name}.yml"), flow(&group.in_file));
        }
        let listed = host
            .run(&format!(
                "LC_ALL=C.UTF-8 ANSIBLE_INVENTORY_UNPARSED_FAILED=1 ansible-inventory -i /lab/share/{path} --list"
            ))
            .exits(0)
            .json();
        let mut names: Vec<_> = GROUPS
            .iter()
            .flat_map(|group| listed[group]["hosts"].as_array())
            .flatten()
            .map(|it| it.as_str().unwrap())
            .collect();
        names.sort_unstable();
        names.dedup();
        let node = |name: &&str| {
            let roles = [("kube_control_plane", "control-plane"), ("kube_node", "worker")];
            let roles: Vec<_> = roles
                .iter()
                .filter(|(group, _)| holds(&listed, group, name))
                .map(|it| it.1)
                .collect();
            let value = |key: &str| {
                Some(&listed["_meta"]["hostvars"][name][format!("ansible_{key}")]).filter(|it| !it.is_null())
            };
            let ssh = ["user", "port", "host"]
                .map(|key| value(key).map(|it| it.get("__ansible_unsafe").unwrap_or(it).to_string().replace('"', "")));
            (!roles.is_empty()).then(|| json!([name, roles, ssh]))
        };
        let imported = lab.joinwright(&["import", &path, "-o", "json"]).json();
        let file: Value = serde_yaml::from_str(imported["clusterFile"].as_str().unwrap()).unwrap();
        let ours = file["nodes"].as_array().unwrap().iter().map(|it| {
            json!([
                it["name"],
                it["roles"],
                [it["ssh"]["user"], it["ssh"]["port"], it["ssh"]["host"]]
            ])
        });
        assert_eq!(
            ours.collect::<Vec<_>>(),
            names.iter().filter_map(node).collect::<Vec<_>>(),
            "{path}:\n{text}"
        );
    }
}
