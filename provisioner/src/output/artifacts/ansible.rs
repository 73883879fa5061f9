//! Renders the Ansible inventory, with Kubespray's names for groups and variables.

use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::names::Role;
use serde_yaml::value::{Tag, TaggedValue};
use serde_yaml::{Mapping, Value};

use crate::config::{Cluster, Node};
use crate::render::templates::GENERATED_FILE_NOTICE;
use crate::yaml::write;

/// Renders inventory.yaml. A relative `ssh.keyFile` is resolved against `project_folder`.
pub fn render_inventory(cluster: &Cluster, project_folder: &Path) -> Result<String> {
    let shared_variables = mapping([(
        "joinwright_agent_sources",
        serde_yaml::to_value(&cluster.agent_sources)?,
    )]);
    let mut hosts = Mapping::new();
    for node in &cluster.nodes {
        hosts.insert(
            node.identity.name.as_str().into(),
            host_variables(node, project_folder)?,
        );
    }

    let etcd_nodes = cluster.nodes.iter().filter(|node| node.etcd_member.is_some());
    let kubernetes_groups = mapping([("kube_control_plane", mapping([])), ("kube_node", mapping([]))]);
    let groups = mapping([
        (
            "joinwright",
            mapping([("hosts", hosts.into()), ("vars", shared_variables)]),
        ),
        ("kube_control_plane", group(cluster.nodes_with_role(Role::ControlPlane))),
        ("etcd", group(etcd_nodes)),
        ("kube_node", group(cluster.nodes_with_role(Role::Worker))),
        ("k8s_cluster", mapping([("children", kubernetes_groups)])),
    ]);
    Ok(format!(
        "# {GENERATED_FILE_NOTICE}\n{}",
        write::format_document(&groups)
    ))
}

/// A group that lists these nodes by name.
fn group<'a>(nodes: impl Iterator<Item = &'a Node>) -> Value {
    let hosts: Mapping = nodes
        .map(|node| (node.identity.name.as_str().into(), mapping([])))
        .collect();
    mapping([("hosts", hosts.into())])
}

fn host_variables(node: &Node, project_folder: &Path) -> Result<Value> {
    let ssh = &node.ssh;
    let address = node.identity.addresses.primary().to_string();
    let host = ssh.host.as_deref().unwrap_or(&address);
    let key_file = match &ssh.key_file {
        Some(path) => Some(resolve_key_file(path, project_folder)?),
        None => None,
    };
    let ssh_arguments = ssh.jump_host.as_ref().map(|host| format!("-o ProxyJump={host}"));
    let etcd_member_name = node.etcd_member.as_ref().map(|member| member.name.as_str());

    Ok(mapping([
        ("ansible_host", literal_text(Some(host))),
        ("ansible_user", literal_text(ssh.user.as_deref())),
        ("ansible_port", ssh.port.map_or(Value::Null, Value::from)),
        ("ansible_ssh_private_key_file", literal_text(key_file.as_deref())),
        ("ansible_ssh_common_args", literal_text(ssh_arguments.as_deref())),
        ("ip", address.as_str().into()),
        ("etcd_member_name", literal_text(etcd_member_name)),
    ]))
}

/// Makes the path absolute, unless it starts with `~`.
fn resolve_key_file(path: &str, project_folder: &Path) -> Result<String> {
    if path.starts_with('~') {
        return Ok(path.to_owned());
    }
    let absolute = std::path::absolute(project_folder.join(path)).context("cannot find ssh.keyFile")?;
    Ok(absolute.display().to_string())
}

/// Builds a map, and leaves out the fields whose value is null.
fn mapping<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let present = fields.into_iter().filter(|(_, value)| !value.is_null());
    Value::Mapping(present.map(|(key, value)| (key.into(), value)).collect())
}

/// Converts text to a YAML string, and `None` to null. Text that contains `{` is tagged `!unsafe`, so that Ansible does
/// not expand it as a template.
fn literal_text(text: Option<&str>) -> Value {
    match text {
        None => Value::Null,
        Some(text) if text.contains('{') => Value::Tagged(Box::new(TaggedValue {
            tag: Tag::new("unsafe"),
            value: text.into(),
        })),
        Some(text) => text.into(),
    }
}
