//! Turns a pool's bundle into the bundle of one node, by filling in its name and addresses.

use anyhow::{Context, Result};
use joinwright_model::hosts;
use joinwright_model::paths::{ENROLMENT_CERT, ENROLMENT_KEY, HOSTNAME, HOSTS, KUBEADM_CONFIG};
use joinwright_model::plan::{ClusterNode, Plan};
use serde_json::{Value as Json, json};

use crate::bundle::Bundle;
use crate::kube::json::{set_at, to_yaml};

/// Returns the bundle of `node`. It lacks the pool's credential, so that is never installed.
pub fn bundle_for_node(pool_bundle: &Bundle, node: ClusterNode) -> Result<Bundle> {
    pool_bundle.with_node(node, |plan, path, content| {
        Ok(match path {
            ENROLMENT_CERT | ENROLMENT_KEY => None,
            HOSTNAME => Some(format!("{}\n", plan.node.name).into_bytes()),
            HOSTS => Some(hosts_file(plan, content)?),
            KUBEADM_CONFIG => Some(join_config(&plan.node, content).context("cannot use the pool's kubeadm config")?),
            _ => Some(content.to_vec()),
        })
    })
}

fn hosts_file(plan: &Plan, rendered: &[u8]) -> Result<Vec<u8>> {
    let block = format!("{}\n{}\n{}\n", hosts::BEGIN, plan.hosts_lines().join("\n"), hosts::END);
    Ok(hosts::replace_or_append_block(rendered, block.as_bytes())?)
}

fn join_config(node: &ClusterNode, rendered: &[u8]) -> Result<Vec<u8>> {
    let mut config: Json = serde_yaml::from_slice(rendered)?;
    set_at(&mut config, &["nodeRegistration", "name"], json!(node.name))?;

    let flags = &mut config["nodeRegistration"]["kubeletExtraArgs"];
    for (name, value) in [
        ("hostname-override", node.name.to_string()),
        ("node-ip", node.addresses.to_string()),
    ] {
        // kubeadm's v1beta4 has a list of flags, and v1beta3 a map.
        let flag = match &mut *flags {
            Json::Array(list) => list
                .iter_mut()
                .find(|flag| flag["name"] == name)
                .and_then(|flag| flag.get_mut("value")),
            map => map.get_mut(name),
        };
        *flag.with_context(|| format!("it has no flag {name}"))? = value.into();
    }

    let rendered = String::from_utf8_lossy(rendered);
    let first_comment = rendered.lines().next().filter(|line| line.starts_with('#'));
    Ok(format!("{}\n{}", first_comment.unwrap_or_default(), to_yaml(&config)).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_and_the_addresses_change_in_both_of_kubeadms_formats() {
        let addresses = vec!["192.0.2.5".parse().unwrap(), "2001:db8::5".parse().unwrap()];
        let node = ClusterNode::worker("web-1".parse().unwrap(), addresses.try_into().unwrap());
        let config = |name: &str, address: &str, is_list: bool| {
            // The user's own values look like the placeholders, or like a boolean.
            let flags = [
                ("hostname-override", name),
                ("node-ip", address),
                ("address", "0.0.0.0"),
            ];
            let flags: Json = if is_list {
                flags
                    .iter()
                    .map(|(name, value)| json!({"name": name, "value": value}))
                    .collect()
            } else {
                flags.into_iter().collect()
            };
            let taints = json!([{"key": "pool-web", "value": "on"}]);
            json!({"nodeRegistration": {"name": name, "kubeletExtraArgs": flags, "taints": taints}})
        };

        for is_list in [true, false] {
            let rendered = format!("# A comment.\n{}", config("pool-web", "0.0.0.0,::", is_list));
            let edited = String::from_utf8(join_config(&node, rendered.as_bytes()).unwrap()).unwrap();
            assert!(
                edited.starts_with("# A comment.\n") && edited.contains("\"on\""),
                "{edited}"
            );
            assert_eq!(
                serde_yaml::from_str::<Json>(&edited).unwrap(),
                config("web-1", "192.0.2.5,2001:db8::5", is_list)
            );
        }
    }
}
