//! Compares the kubelet's config and flags, in its files and as it runs, with those that the bundle has for it.

use anyhow::Context;
use joinwright_model::paths::KUBELET_PATCH;
use serde_json::{Value as Json, json};

use crate::facts::unit_failures::read_kubelet_files;
use crate::facts::{FactError, FactResult, Facts};
use crate::host::files;
use crate::host::systemd::flag_value;
use crate::kube::config_diff::{all_differing_paths, differing_paths, is_zero_value};
use crate::kube::kubeadm::{KUBELET_CONFIG, KUBELET_FLAGS, parse_document};
use crate::kube::kubeadm_workspace::KubeadmWorkspace;
use crate::kube::kubelet_flags;
use crate::kube::manifest_diff::NOT_IN_CLUSTER_FILE;

/// These stay as the host has them. Other checks compare the cgroup driver with the runtime's, and kubeadm writes the
/// socket that it finds at the join.
const HOST_KEYS: [&str; 2] = ["cgroupDriver", "containerRuntimeEndpoint"];
/// What kubeadm chooses for `resolvConf`, depending on whether systemd-resolved runs at that moment.
const DEFAULT_RESOLV_CONFS: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];
/// The kubelet reports these in another form than its config has, or hides them.
const NOT_COMPARED_LIVE: [&str; 5] = [
    "apiVersion",
    "kind",
    "logging",
    "staticPodURLHeader",
    "tlsPrivateKeyFile",
];

pub struct KubeletDrift {
    pub config_path: String,
    /// The config that it should have.
    pub wanted_config: Json,
    /// The dotted paths of the settings in which its config file differs.
    pub changed_settings: Vec<String>,
    /// The cluster file's `files` that it reads.
    pub user_files: Vec<String>,
    /// What writing its files and restarting it would correct.
    pub differences: Vec<String>,
    /// What would stay different, because a flag or a drop-in overrides those files.
    pub overridden: Vec<String>,
    /// Whether the cluster file has settings to compare with the live config, which could not be read.
    pub is_live_config_unknown: bool,
}

pub fn generate_shared_config(facts: &Facts) -> FactResult<Json> {
    generate_config(&new_workspace(facts)?)
}

fn new_workspace(facts: &Facts) -> FactResult<KubeadmWorkspace> {
    let not_installed = FactError::explained_by_check("runtime.kubernetes", "kubeadm is not installed");
    let kubeadm = facts.kubeadm_version()?.ok_or(not_installed)?;
    let settings = facts
        .require_kubeadm_settings()?
        .clone()
        .for_kubelet(facts.bundle()?, kubeadm)?;
    Ok(KubeadmWorkspace::new(&settings)?)
}

fn generate_config(workspace: &KubeadmWorkspace) -> FactResult<Json> {
    workspace.generate(&["kubelet-start"])?;
    Ok(parse_document(
        "config.yaml",
        &workspace.read_generated("config.yaml")?,
    )?)
}

/// Copies into `generated` the settings of `current` that depend on the host. `explicit` is what the cluster file sets.
pub fn keep_host_settings(generated: &mut Json, current: &Json, explicit: &[&Json]) {
    let mut keys = HOST_KEYS.to_vec();
    let has_default_resolv_conf =
        current["resolvConf"].is_null() || DEFAULT_RESOLV_CONFS.iter().any(|path| current["resolvConf"] == *path);
    if has_default_resolv_conf && explicit.iter().all(|settings| settings["resolvConf"].is_null()) {
        keys.push("resolvConf");
    }
    for key in keys {
        generated[key] = current[key].clone();
    }
    if let Some(fields) = generated.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
}

pub fn compare(facts: &Facts) -> FactResult<KubeletDrift> {
    let bundle = facts.bundle()?;
    let command = &facts.kubelet_config()?.command;
    let config_path = flag_value(command, "config").unwrap_or(KUBELET_CONFIG);
    let current = files::read_required(config_path)
        .and_then(|file| parse_document(config_path, &file.text))
        .map_err(|error| FactError::explained_by_check("cluster.kubelet", error))?;
    let shared = &facts.require_kubeadm_settings()?.kubelet;
    let own = match bundle.manifest.file(KUBELET_PATCH) {
        Some(_) => parse_document(
            KUBELET_PATCH,
            &String::from_utf8_lossy(&facts.read_required_file(KUBELET_PATCH)?),
        )?,
        None => Json::Null,
    };

    let mut wanted_config = generate_config(&new_workspace(facts)?.with_patches(bundle)?)?;
    keep_host_settings(&mut wanted_config, &current, &[shared, &own]);
    let changed_settings = all_differing_paths(&wanted_config, &current);
    let in_wanted = differing_paths(&wanted_config, &current);
    let describe = |path: &String| match in_wanted.contains(path) {
        true => format!("{config_path} differs in {path}"),
        false => format!("{config_path} has {path}, {NOT_IN_CLUSTER_FILE}"),
    };
    let mut differences: Vec<_> = changed_settings.iter().map(describe).collect();
    let flags_file = files::read_text(KUBELET_FLAGS)?.unwrap_or_default();
    let in_flags = kubelet_flags::compare(&flags_file, &bundle.manifest.plan);
    differences.extend(
        in_flags
            .iter()
            .map(|difference| format!("{KUBELET_FLAGS} {difference}")),
    );

    let unit = facts
        .units()?
        .get("kubelet.service")
        .context("there is no kubelet.service")?;
    let unit_files = read_kubelet_files(unit);
    let is_read = |path: &&str| {
        unit_files.iter().any(|file| file.path == *path)
            || path.contains("/kubelet.service.d/")
            || command.iter().any(|word| word.ends_with(path))
            || flag_value(command, "config-dir").is_some_and(|folder| path.starts_with(folder))
            || wanted_config.to_string().contains(&Json::from(*path).to_string())
    };
    let user_files: Vec<_> = facts.user_files().filter(is_read).map(str::to_owned).collect();
    let mut inputs = user_files.clone();
    if differences.is_empty() {
        inputs.extend([config_path.to_owned(), KUBELET_FLAGS.to_owned()]);
    }
    differences.extend(facts.describe_changed_files("the kubelet", unit.time_active().unwrap_or_default(), &inputs)?);

    let mut overridden = Vec::new();
    let mut is_live_config_unknown = false;
    if differences.is_empty() {
        overridden = find_overridden_flags(facts)?;
        let node_state = facts.node_state().ok().and_then(Option::as_ref);
        let live = node_state.and_then(|state| state.live_kubelet_config.as_ref());
        // Without the live config, these are all the settings that would have been compared.
        let paths = find_differences_in_live_config(&wanted_config, &[shared, &own], live.unwrap_or(&json!({})));
        if live.is_some() {
            let describe = |path| format!("the kubelet runs with another {path} than its config file has");
            overridden.extend(paths.iter().map(describe));
        } else {
            is_live_config_unknown = !paths.is_empty();
        }
    }
    Ok(KubeletDrift {
        config_path: config_path.to_owned(),
        wanted_config,
        changed_settings,
        user_files,
        differences,
        overridden,
        is_live_config_unknown,
    })
}

/// Compares the kubelet's command line with the cluster file's flags.
fn find_overridden_flags(facts: &Facts) -> FactResult<Vec<String>> {
    let mut overridden = Vec::new();
    let command = &facts.kubelet_config()?.command;
    for (name, value) in &facts.expected.require_plan()?.kubernetes.kubelet_extra_args {
        if flag_value(command, name) != Some(value) {
            overridden.push(format!("kubelet.service overrides the cluster file's --{name}"));
        }
    }
    Ok(overridden)
}

/// The live config has the kubelet's defaults too. So only what the cluster file sets is compared, and no zero value,
/// which the kubelet may replace with a default.
fn find_differences_in_live_config(wanted_config: &Json, explicit: &[&Json], live: &Json) -> Vec<String> {
    let mut wanted = wanted_config.clone();
    if let Some(fields) = wanted.as_object_mut() {
        fields.retain(|key, _| !HOST_KEYS.contains(&key.as_str()) && !NOT_COMPARED_LIVE.contains(&key.as_str()));
        // The kubelet derives the reserved CPUs from this one.
        if fields.contains_key("reservedSystemCPUs") {
            fields.retain(|key, _| key != "kubeReserved" && key != "systemReserved");
        }
    }
    let is_set = |path: &String| {
        // The key of a map may have dots of its own.
        let pointers = [
            format!("/{}", path.replace('.', "/")),
            format!("/{}", path.replacen('.', "/", 1)),
        ];
        let has_value = |settings: &Json| {
            let mut values = pointers.iter().filter_map(|pointer| settings.pointer(pointer));
            values.any(|value| value.is_boolean() || !is_zero_value(value))
        };
        has_value(&wanted) && explicit.iter().any(|settings| has_value(settings))
    };
    differing_paths(&wanted, live).into_iter().filter(is_set).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_setting_of_the_cluster_file_is_compared_with_the_live_config() {
        let explicit = json!({
            "maxPods": 42, "podPidsLimit": 0, "evictionHard": {"nodefs.available": "1Gi"}, "syncFrequency": "1m",
        });
        let mut wanted = explicit.clone();
        wanted["rotateCertificates"] = json!(true);
        let mut live = json!({
            "maxPods": 42, "podPidsLimit": -1, "syncFrequency": "1m0s", "featureGates": {"A": true},
            "evictionHard": {"nodefs.available": "1Gi", "memory.available": "100Mi"},
        });
        assert_eq!(find_differences_in_live_config(&wanted, &[&explicit], &live), [""; 0]);

        let compared = find_differences_in_live_config(&wanted, &[&explicit], &json!({}));
        assert_eq!(compared, ["evictionHard.nodefs.available", "maxPods", "syncFrequency"]);
        assert_eq!(find_differences_in_live_config(&wanted, &[], &json!({})), [""; 0]);

        live["maxPods"] = json!(7);
        live["evictionHard"]["nodefs.available"] = json!("2Gi");
        let differences = find_differences_in_live_config(&wanted, &[&explicit], &live);
        assert_eq!(differences, ["evictionHard.nodefs.available", "maxPods"]);
    }

    #[test]
    fn a_resolv_conf_stays_only_if_kubeadm_chose_it() {
        let kept = |current: &str, explicit: Json| {
            let mut generated = json!({"resolvConf": "/generated"});
            keep_host_settings(&mut generated, &json!({"resolvConf": current}), &[&explicit]);
            generated["resolvConf"].clone()
        };
        assert_eq!(kept("/etc/resolv.conf", json!({})), "/etc/resolv.conf");
        assert_eq!(
            kept("/etc/resolv.conf", json!({"resolvConf": "/generated"})),
            "/generated"
        );
        assert_eq!(kept("/once/in/the/cluster/file", json!({})), "/generated");
    }
}
