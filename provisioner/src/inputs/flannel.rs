//! Puts the cluster file's pod subnet, backend, MTU and interface into Flannel's manifest.

use joinwright_common::sha256_hex;
use joinwright_model::InvalidValue;
use joinwright_model::cni::Encapsulation;
use joinwright_model::net::Family;
use joinwright_model::plan::Network;
use serde_json::{Value as Json, json};
use serde_yaml::Value as Yaml;

use super::objects::{Object, is_named};
use crate::yaml::write::format_document;

const CONFIG_MAP: &str = "kube-flannel-cfg";
const DAEMON_SET: &str = "kube-flannel-ds";
const CONTAINER: &str = "kube-flannel";

/// Edits the objects of Flannel's manifest. After an error they may be half edited, and must not be used.
pub fn configure(objects: &mut [&mut Object], network: &Network) -> Result<(), InvalidValue> {
    let edit = |objects: &mut [&mut Object]| {
        let config_map = find_only(objects, "ConfigMap", CONFIG_MAP)?;
        edit_json(config_map, "net-conf.json", |config| set_network(config, network))?;
        edit_json(config_map, "cni-conf.json", |config| set_pod_mtu(config, network))?;
        let config = format_document(&config_map["data"]);
        let daemon_set = find_only(objects, "DaemonSet", DAEMON_SET)?;
        set_interface(daemon_set, network)?;
        restart_on_change(daemon_set, &config)
    };
    edit(objects).map_err(|reason| {
        InvalidValue::new(
            format!("this manifest is not shaped like Flannel's kube-flannel.yml: {reason}"),
            "Use upstream's manifest. To apply yours as it is, list it under `addons` instead.",
        )
    })
}

/// flanneld reads its config only when it starts. With the config's checksum in the pod template, a change replaces it.
fn restart_on_change(daemon_set: &mut Object, config: &str) -> Result<(), String> {
    let mut value = daemon_set;
    for key in [
        "spec",
        "template",
        "metadata",
        "annotations",
        "joinwright/config-sha256",
    ] {
        if !value.is_mapping() && !value.is_null() {
            return Err(format!("the pod template of {DAEMON_SET} has no map around {key}"));
        }
        value = &mut value[key];
    }
    *value = sha256_hex(config.as_bytes()).into();
    Ok(())
}

fn find_only<'a>(objects: &'a mut [&mut Object], kind: &str, name: &str) -> Result<&'a mut Object, String> {
    let mut found = objects.iter_mut().filter(|object| is_named(object, kind, name));
    match (found.next(), found.next()) {
        (Some(object), None) => Ok(object),
        (None, _) => Err(format!("it has no {kind} {name}")),
        (Some(_), Some(_)) => Err(format!("it has the {kind} {name} twice")),
    }
}

/// Edits the JSON object under `key` in a ConfigMap.
fn edit_json(
    config_map: &mut Object,
    key: &str,
    edit: impl FnOnce(&mut Json) -> Result<(), String>,
) -> Result<(), String> {
    let parsed = config_map["data"][key].as_str().map(serde_json::from_str);
    let Some(Ok(mut config @ Json::Object(_))) = parsed else {
        return Err(format!("{CONFIG_MAP} has no JSON object under {key}"));
    };
    edit(&mut config)?;
    config_map["data"][key] = format!("{config:#}\n").into();
    Ok(())
}

fn set_network(config: &mut Json, network: &Network) -> Result<(), String> {
    for (family, enable_key, subnet_key) in [
        (Family::V4, "EnableIPv4", "Network"),
        (Family::V6, "EnableIPv6", "IPv6Network"),
    ] {
        let subnet = network.pod_subnets.get(family);
        config[enable_key] = json!(subnet.is_some());
        set_or_remove(config, subnet_key, subnet.map(|subnet| json!(subnet)));
    }

    // `Backend.MTU` is the outer size. Flannel subtracts these amounts from it, in either IP family.
    let (backend_type, overhead) = match network.cni.encapsulation {
        Encapsulation::Wireguard => ("wireguard", Some(80)),
        Encapsulation::None => ("host-gw", None),
        _ => ("vxlan", Some(50)),
    };
    let backend = &mut config["Backend"];
    if backend["Type"] != backend_type {
        *backend = json!({"Type": backend_type});
    }
    // Each of these changes the traffic between the nodes, which the firewalls would then block.
    for key in ["Port", "ListenPort", "ListenPortV6", "DirectRouting"] {
        if !matches!(backend[key], Json::Null | Json::Bool(false)) {
            return Err(format!("net-conf.json sets Backend.{key}"));
        }
    }
    if let Some((mtu, overhead)) = network.cni.mtu.zip(overhead) {
        backend["MTU"] = json!(u32::from(mtu) + overhead);
    }
    Ok(())
}

fn set_or_remove(config: &mut Json, key: &str, value: Option<Json>) {
    if let Some(fields) = config.as_object_mut() {
        match value {
            Some(value) => fields.insert(key.to_owned(), value),
            None => fields.remove(key),
        };
    }
}

/// Sets the MTU for the bridge plugin too, because the backend host-gw has no such setting.
fn set_pod_mtu(config: &mut Json, network: &Network) -> Result<(), String> {
    let mut plugins = config["plugins"].as_array_mut().into_iter().flatten();
    let delegate = plugins
        .find(|plugin| plugin["type"] == "flannel")
        .and_then(|plugin| plugin["delegate"].as_object_mut())
        .ok_or("cni-conf.json has no plugin flannel with a `delegate`")?;
    if let Some(mtu) = network.cni.mtu {
        delegate.insert("mtu".to_owned(), json!(mtu));
    }
    Ok(())
}

/// Makes flanneld use the interface that has the node's address. It would otherwise take the default route's.
fn set_interface(daemon_set: &mut Object, network: &Network) -> Result<(), String> {
    let path = ["spec", "template", "spec", "containers"];
    let containers = path.iter().try_fold(daemon_set, |value, key| value.get_mut(key));
    let container = containers
        .and_then(Yaml::as_sequence_mut)
        .and_then(|containers| containers.iter_mut().find(|container| container["name"] == CONTAINER))
        .ok_or(format!("{DAEMON_SET} has no container {CONTAINER}"))?;

    let words = ["command", "args"]
        .iter()
        .filter_map(|key| container[key].as_sequence());
    let words: Vec<_> = words.flatten().filter_map(Yaml::as_str).collect();
    let find_flag = |start: &str| {
        words
            .iter()
            .find(|word| word.trim_start_matches('-').starts_with(start))
    };
    if find_flag("kube-subnet-mgr").is_none() {
        return Err("flanneld does not run with --kube-subnet-mgr".to_owned());
    }
    if let Some(flag) = find_flag("iface")
        .or(find_flag("public-ip"))
        .or(find_flag("net-config-path"))
    {
        return Err(format!("flanneld's {flag} would override the cluster file"));
    }

    let mut names = vec!["FLANNELD_IFACE"];
    // In dual stack, flanneld accepts an IPv6 address as the interface only together with this setting.
    if network.pod_subnets.families() == [Family::V6, Family::V4] {
        names.push("FLANNELD_PUBLIC_IPV6");
    }
    let mut variables = container["env"].as_sequence().cloned().unwrap_or_default();
    for name in names {
        variables.retain(|variable| variable["name"] != name);
        let variable = json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}});
        variables.push(serde_yaml::to_value(variable).map_err(|error| error.to_string())?);
    }
    container["env"] = variables.into();
    Ok(())
}
