//! Compares a static pod's manifest with the one that kubeadm generates from the bundle. It does no I/O.
//!
//! A difference names a setting and never its value, which may be secret.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::json::{elements, string_or_empty};

const CONTAINER: &str = "/spec/containers/0";
/// etcd reads these only while it has no data. The values from the join keep a member that has lost its data from
/// starting a cluster of its own.
const ETCD_JOIN_FLAGS: [&str; 2] = ["initial-cluster", "initial-cluster-state"];
/// kubeadm mounts those of these folders that exist, and any package may create one later.
const CA_FOLDERS: [&str; 6] = [
    "/etc/ca-certificates",
    "/etc/pki",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];

/// The probes and ports are left out, because kubeadm's patch releases and the join's timeouts change them. The other
/// fields are compared item by item.
#[rustfmt::skip]
const FIELDS_NOT_COMPARED_WHOLE: [&str; 11] = [
    "args", "command", "env", "volumeMounts", "volumes", "containers", "image", "livenessProbe", "ports",
    "readinessProbe", "startupProbe",
];
/// How the description of a setting that only the host has ends.
pub const NOT_IN_CLUSTER_FILE: &str = "which the cluster file does not set";

/// The values of each flag, variable or volume, by a name such as `--v`.
pub type Settings = BTreeMap<String, Vec<String>>;

fn container(manifest: &Json) -> &Json {
    manifest.pointer(CONTAINER).unwrap_or(&Json::Null)
}

pub fn image(manifest: &Json) -> String {
    string_or_empty(&container(manifest)["image"])
}

/// Returns the container's `command`, followed by its `args`.
pub fn command(manifest: &Json) -> Vec<String> {
    let container = container(manifest);
    let words = elements(&container["command"]).chain(elements(&container["args"]));
    words.map(string_or_empty).collect()
}

/// Returns the flags of a command line. A word without a dash is the value of the flag before it.
pub fn flags(command: &[String]) -> Settings {
    let mut flags = Settings::new();
    let mut last_name = None;
    for word in command {
        if word.starts_with('-') {
            let (name, value) = word
                .split_once('=')
                .map_or((&**word, None), |(name, value)| (name, Some(value)));
            flags
                .entry(name.to_owned())
                .or_default()
                .extend(value.map(str::to_owned));
            last_name = Some(name);
        } else if let Some(name) = last_name {
            flags.entry(name.to_owned()).or_default().push(word.clone());
        }
    }
    flags
}

/// Describes each setting in which `actual` differs from `wanted`.
pub fn describe_differences(wanted: &Settings, actual: &Settings) -> Vec<String> {
    let names: BTreeSet<_> = wanted.keys().chain(actual.keys()).collect();
    let describe = |name| match (wanted.get(name), actual.get(name)) {
        (Some(_), None) => Some(format!("lacks {name}")),
        (None, Some(_)) => Some(format!("has {name}, {NOT_IN_CLUSTER_FILE}")),
        (wanted, actual) => (wanted != actual).then(|| format!("has another value of {name}")),
    };
    names.into_iter().filter_map(describe).collect()
}

/// Describes how a manifest's spec differs.
pub fn compare_manifests(wanted: &Json, actual: &Json) -> Vec<String> {
    let mut differences = describe_differences(&settings(wanted), &settings(actual));
    if image(wanted) != image(actual) {
        differences.insert(0, format!("has the image {}, not {}", image(actual), image(wanted)));
    }
    differences
}

/// Describes how the flags of a running container differ from those in a manifest.
pub fn compare_running_flags(manifest: &Json, running_command: &[String]) -> Vec<String> {
    let mut wanted = flags(&command(manifest));
    let mut running = flags(running_command);
    // The kubelet expands `$(NAME)`.
    for (name, _) in wanted.extract_if(.., |_, values| values.iter().any(|value| value.contains('$'))) {
        running.remove(&name);
    }
    describe_differences(&wanted, &running)
}

fn settings(manifest: &Json) -> Settings {
    let mut settings = flags(&command(manifest));
    for variable in elements(&container(manifest)["env"]) {
        let name = format!("the variable {}", string_or_empty(&variable["name"]));
        settings.entry(name).or_default().push(sorted(variable));
    }
    for mount in elements(&container(manifest)["volumeMounts"]) {
        let path = string_or_empty(&mount["mountPath"]);
        let volume = elements(&manifest["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]);
        let host_path = volume.map_or(&Json::Null, |volume| &volume["hostPath"]["path"]);
        let is_kubeadms = CA_FOLDERS.contains(&path.as_str()) && mount["name"] == path[1..].replace('/', "-");
        if !is_kubeadms {
            let values = vec![host_path.to_string(), (mount["readOnly"] == true).to_string()];
            settings.insert(format!("the volume at {path}"), values);
        }
    }
    for (owner, object) in [("pod", &manifest["spec"]), ("container", container(manifest))] {
        for (field, value) in object.as_object().into_iter().flatten() {
            if !FIELDS_NOT_COMPARED_WHOLE.contains(&field.as_str()) {
                settings.insert(format!("the {owner}'s field {field}"), vec![sorted(value)]);
            }
        }
    }
    for sidecar in elements(&manifest["spec"]["containers"]).skip(1) {
        settings.insert(
            format!("the container {}", string_or_empty(&sidecar["name"])),
            vec![sorted(sidecar)],
        );
    }
    settings
}

/// Returns JSON text in which the order of a map's keys makes no difference.
fn sorted(value: &Json) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    value.to_string()
}

/// Whether kubeadm copies a variable of this name from its own environment into the manifests.
pub fn is_proxy_variable(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with("_proxy")
}

/// Copies into a generated manifest what only the join could know: etcd's first members, and the proxy variables that
/// kubeadm had then. `section` is the component's part of the ClusterConfiguration, whose own variables stay.
pub fn keep_join_settings(generated: &mut Json, current: &Json, section: &Json) {
    let is_from_environment = |variable: &&Json| {
        is_proxy_variable(&string_or_empty(&variable["name"]))
            && elements(&section["extraEnvs"]).all(|own| own["name"] != variable["name"])
    };
    let own_variables = elements(&container(generated)["env"]).filter(|variable| !is_from_environment(variable));
    let kept_variables = elements(&container(current)["env"]).filter(is_from_environment);
    let variables: Vec<_> = own_variables.chain(kept_variables).cloned().collect();

    let is_join_flag = |word: &&Json| {
        let word = word.as_str().unwrap_or_default();
        ETCD_JOIN_FLAGS
            .iter()
            .any(|name| word.starts_with(&format!("--{name}=")))
    };
    let own_words = elements(&container(generated)["command"]).filter(|word| !is_join_flag(word));
    let kept_words = elements(&container(current)["command"]).filter(is_join_flag);
    let command: Vec<_> = own_words.chain(kept_words).cloned().collect();

    if let Some(container) = generated.pointer_mut(CONTAINER) {
        container["command"] = command.into();
        if !variables.is_empty() || container["env"].is_array() {
            container["env"] = variables.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn manifest(command: &str, variables: &[(&str, &str)], mounts: &[&str]) -> Json {
        let variables: Vec<_> = variables
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        let name = |path: &str| path[1..].replace('/', "-");
        let mount = |path: &&str| json!({"name": name(path), "mountPath": path});
        let volume = |path: &&str| json!({"name": name(path), "hostPath": {"path": path}});
        json!({"spec": {
            "containers": [{
                "image": "etcd:1",
                "command": command.split(' ').collect::<Vec<_>>(),
                "env": variables,
                "volumeMounts": Json::from_iter(mounts.iter().map(mount)),
            }],
            "volumes": Json::from_iter(mounts.iter().map(volume)),
        }})
    }

    #[test]
    fn each_kind_of_difference_is_named_without_its_value() {
        let wanted = manifest("etcd --a=1 --b=secret --same=1", &[("X", "secret")], &["/new"]);
        let actual = manifest("etcd --same 1 --b=other --c", &[], &["/etc/ca-certificates"]);
        assert_eq!(
            compare_manifests(&wanted, &actual),
            [
                "lacks --a",
                "has another value of --b",
                "has --c, which the cluster file does not set",
                "lacks the variable X",
                "lacks the volume at /new",
            ]
        );
    }

    #[test]
    fn a_sidecar_and_resources_are_compared_and_a_probe_is_not() {
        let wanted = manifest("etcd", &[], &[]);
        let mut actual = wanted.clone();
        let containers = actual["spec"]["containers"].as_array_mut().unwrap();
        containers[0]["resources"] = json!({"limits": {"cpu": 1}});
        containers[0]["startupProbe"] = json!({"failureThreshold": 1});
        containers.push(json!({"name": "kms"}));
        assert_eq!(
            compare_manifests(&actual, &wanted),
            ["lacks the container kms", "lacks the container's field resources"]
        );
    }

    #[test]
    fn a_flag_that_the_kubelet_expands_is_not_compared_with_the_running_one() {
        let running = ["etcd", "--a=10.0.0.1", "--b=1"].map(String::from);
        let differences = compare_running_flags(&manifest("etcd --a=$(IP) --b=2", &[], &[]), &running);
        assert_eq!(differences, ["has another value of --b"]);
    }

    #[test]
    fn the_members_and_the_proxy_of_the_join_are_kept() {
        let join_flags = "--initial-cluster=a,b --initial-cluster-state=existing";
        let current = manifest(
            &format!("etcd {join_flags}"),
            &[("NO_PROXY", "old"), ("https_proxy", "join")],
            &[],
        );
        let variables = [("NO_PROXY", "new"), ("http_proxy", "this shell")];
        let mut generated = manifest("etcd --initial-cluster=b", &variables, &[]);
        keep_join_settings(&mut generated, &current, &json!({"extraEnvs": [{"name": "NO_PROXY"}]}));
        assert_eq!(
            compare_manifests(&generated, &current),
            ["has another value of the variable NO_PROXY"]
        );
    }
}
