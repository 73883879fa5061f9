//! The inventory, with Kubespray's names for groups and variables.

use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::names::Role;
use serde_yaml::value::{Tag, TaggedValue};
use serde_yaml::{Mapping, Value};

use crate::config::{Cluster, Node};
use crate::render::templates::NOTICE;
use crate::yaml::write;

fn map<const N: usize>(pairs: [(&str, Value); N]) -> Value {
    Value::Mapping(
        pairs
            .into_iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (key.into(), it))
            .collect(),
    )
}

/// Ansible would take braces for a template.
fn text(value: Option<impl ToString>) -> Value {
    match value.map(|value| value.to_string()) {
        Some(text) if text.contains('{') => Value::Tagged(Box::new(TaggedValue {
            tag: Tag::new("unsafe"),
            value: text.into(),
        })),
        text => text.map_or(Value::Null, Value::from),
    }
}

fn variables(node: &Node, folder: &Path) -> Result<Value> {
    let (ssh, address) = (&node.ssh, node.peer.addresses.primary().to_string());
    let key_file = match &ssh.key_file {
        Some(path) if !path.starts_with('~') => Some(
            std::path::absolute(folder.join(path))
                .context("cannot find ssh.keyFile")?
                .display()
                .to_string(),
        ),
        other => other.clone(),
    };
    Ok(map([
        ("ansible_host", text(ssh.host.as_ref().or(Some(&address)))),
        ("ansible_user", text(ssh.user.as_ref())),
        ("ansible_port", ssh.port.map_or(Value::Null, Value::from)),
        ("ansible_ssh_private_key_file", text(key_file)),
        (
            "ansible_ssh_common_args",
            text(ssh.jump_host.as_ref().map(|host| format!("-o ProxyJump={host}"))),
        ),
        ("ip", address.into()),
        (
            "etcd_member_name",
            text(node.member.as_ref().map(|member| &member.name)),
        ),
    ]))
}

pub fn inventory(cluster: &Cluster, folder: &Path) -> Result<String> {
    let name = |node: &Node| Value::from(node.peer.name.as_str());
    let group = |has: fn(&Node) -> bool| {
        let members = cluster
            .nodes
            .iter()
            .filter(|node| has(node))
            .map(|node| (name(node), map([])));
        map([("hosts", Value::Mapping(members.collect()))])
    };
    let hosts = cluster
        .nodes
        .iter()
        .map(|node| Ok((name(node), variables(node, folder)?)));
    let shared = map([(
        "joinwright_agent_sources",
        serde_yaml::to_value(&cluster.agent_sources)?,
    )]);
    let groups = map([
        (
            "joinwright",
            map([("hosts", hosts.collect::<Result<Mapping>>()?.into()), ("vars", shared)]),
        ),
        (
            "kube_control_plane",
            group(|node| node.peer.roles.has(Role::ControlPlane)),
        ),
        ("etcd", group(|node| node.member.is_some())),
        ("kube_node", group(|node| node.peer.roles.has(Role::Worker))),
        (
            "k8s_cluster",
            map([(
                "children",
                map([("kube_control_plane", map([])), ("kube_node", map([]))]),
            )]),
        ),
    ]);
    Ok(format!("# {NOTICE}\n{}", write::document(&groups)))
}
