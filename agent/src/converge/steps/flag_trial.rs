//! Has the new version's programs try the cluster file's flags and feature gates, before an upgrade begins.
//!
//! No list says what each release has removed. But with `--version`, a program parses its flags, and then exits.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use joinwright_model::join;
use serde_json::{Value as Json, json};

use crate::converge::context::Converge;
use crate::converge::health::{self, transient};
use crate::etcd::cluster_status::bullet_list;
use crate::facts::images::image_base_name;
use crate::kube::api::request::get_object;
use crate::kube::config_diff::parse_extra_args;
use crate::kube::json::{elements, string_or_empty};
use crate::kube::kubeadm::Component;
use crate::kube::kubeadm_workspace::KubeadmSettings;
use crate::logs::quote;
use crate::retry::RetryError;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const POD_NAME: &str = "joinwright-flag-trial";
const TIMEOUT: Duration = Duration::from_secs(90);

/// Fails if a program refuses a flag or a feature gate. `images` are the new version's.
pub fn run(run: &mut Converge, images: &[String]) -> Result<()> {
    let containers = list_containers(run.facts().require_kubeadm_settings()?, images);
    if containers.is_empty() {
        return Ok(());
    }
    let statuses = match run_pod(run, &containers) {
        Ok(statuses) => statuses,
        Err(error) => {
            // A component that refuses a flag is still found, and its upgrade undone.
            run.add_note(format!("The flags could not be tried before the upgrade: {error:#}."));
            return Ok(());
        }
    };
    let refusals: Vec<_> = elements(&statuses).filter_map(describe_refusal).collect();
    if !refusals.is_empty() {
        bail!(
            "the new version refuses settings of the cluster file:{}",
            bullet_list(refusals)
        );
    }
    Ok(())
}

fn list_containers(settings: &KubeadmSettings, images: &[String]) -> Vec<Json> {
    let mut trials = Vec::new();
    for component in Component::KUBERNETES {
        let flags = parse_extra_args(&component.section(&settings.cluster)["extraArgs"]);
        trials.push((
            component.name(),
            component,
            flags.iter().map(|(name, value)| format!("--{name}={value}")).collect(),
        ));
    }
    // These two are not on the host yet. They know the same feature gates as the controller manager.
    for (name, config) in [("kubelet", &settings.kubelet), ("kube-proxy", &settings.kube_proxy)] {
        let gates = config["featureGates"].as_object().into_iter().flatten();
        let flags: Vec<_> = gates
            .map(|(gate, is_on)| format!("--feature-gates={gate}={is_on}"))
            .collect();
        trials.push((name, Component::ControllerManager, flags));
    }

    let mut containers = Vec::new();
    for (name, program, flags) in trials.into_iter().filter(|(.., flags)| !flags.is_empty()) {
        containers.push(json!({
            "name": name,
            "image": images.iter().find(|image| image_base_name(image) == program.name()),
            "command": [program.name(), "--version"],
            "args": flags,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }));
    }
    containers
}

/// Runs the containers on this node, and returns their statuses.
fn run_pod(run: &Converge, containers: &[Json]) -> Result<Json> {
    let pod = json!({
        "metadata": {"name": POD_NAME},
        "spec": {
            "nodeName": run.plan().node.name,
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "tolerations": [{"operator": "Exists"}],
            "containers": containers,
        },
    });
    let api = run.facts().admin_client()?;
    let path = format!("{PODS}/{POD_NAME}");
    let delete = || {
        api.request("its pod cannot be deleted", async |client| {
            client.delete(&path, &json!({})).await
        })
    };
    // An interrupted run may have left one.
    delete()?;
    api.request("its pod cannot be created", async |client| {
        client.post(PODS, &pod).await?.json::<Json>()
    })?;

    let statuses = health::wait_until(Instant::now() + TIMEOUT, || {
        let pod = api.request("its pod cannot be read", async |client| get_object(client, &path).await);
        let statuses = pod.map_err(transient)?.unwrap_or_default()["status"]["containerStatuses"].clone();
        if elements(&statuses)
            .filter(|status| status["state"]["terminated"].is_object())
            .count()
            < containers.len()
        {
            return Err(RetryError::Transient(
                "the new version is trying the cluster file's flags".into(),
            ));
        }
        Ok(statuses)
    });
    delete()?;
    statuses
}

fn describe_refusal(status: &Json) -> Option<String> {
    let ending = &status["state"]["terminated"];
    if ending["exitCode"] == 0 {
        return None;
    }
    let log = string_or_empty(&ending["message"]);
    let message = log
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or("it gives no reason");
    Some(join([string_or_empty(&status["name"]), quote(message, &[])], ": "))
}
