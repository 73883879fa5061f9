use joinwright_model::immutable::{self, Setting};
use joinwright_model::names::Role;
use joinwright_model::net::Endpoint;
use joinwright_model::paths::{KUBEADM_PATCHES, KUBEADM_SETTINGS};
use joinwright_model::ports;
use joinwright_model::versions::Version;
use serde_json::Value as Json;

use crate::checks::prelude::*;
use crate::facts::expected::Expected;
use crate::facts::settings::Pod;
use crate::kube::settings::{differences, flags};

pub const CHECK: Check = Check {
    id: "drift.settings",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "The live cluster has taken up the cluster file's settings",
    why: "kubeadm reads its config once, at `kubeadm init`; later nodes get the copy in the cluster. So a setting that is \
          changed in the cluster file does nothing until it is uploaded. Values are not shown, since they may be secret. A \
          setting that was removed is seen only if it is a flag, a volume or a certificate's name.",
    fix: "Run the commands that the finding gives. After `kubeadm upgrade`, set `kubernetes.version`, render and apply.",
    preconditions: &[Precondition::ControlPlane, Precondition::Bundle, Precondition::PostJoin],
    judge,
};

const ENDPOINT: &str = "controlPlaneEndpoint";
const IN_TURN: &str = "on each control plane in turn";
const REWRITE: &str = "`kubeadm upgrade node phase control-plane --patches /etc/joinwright/patches`";

/// With flags, since from the file kubeadm would guess the node's address by its default route.
fn reissue(planned: &Json) -> String {
    let names = planned["apiServer"]["certSANs"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_str);
    let text = |pointer| planned.pointer(pointer).and_then(Json::as_str);
    format!(
        "move /etc/kubernetes/pki/apiserver.crt and .key aside, and run `kubeadm init phase certs apiserver \
         --apiserver-advertise-address ITS-ADDRESS --control-plane-endpoint '{}' --service-cidr {} --service-dns-domain {} \
         --apiserver-cert-extra-sans '{}'`",
        text("/controlPlaneEndpoint").unwrap_or_default(),
        text("/networking/serviceSubnet").unwrap_or_default(),
        text("/networking/dnsDomain").unwrap_or("cluster.local"),
        join(names, ","),
    )
}

fn phase(name: &str) -> String {
    format!("`kubeadm init phase {name} --config {KUBEADM_SETTINGS}`")
}

pub fn rewriting_the_control_plane() -> String {
    format!(
        "Run {} here, and then {REWRITE} {IN_TURN}.",
        phase("upload-config kubeadm")
    )
}

fn commands(planned: &Json, kind: &str, paths: &[String]) -> String {
    let section = if kind == "KubeletConfiguration" {
        "kubeletConfiguration"
    } else {
        "kubeadm.clusterConfiguration"
    };
    let mut settings = paths
        .iter()
        .filter_map(|path| immutable::setting(&format!("{section}.{path}")));
    if let Some(Setting { key, why, .. }) = settings.find(|setting| setting.refuses_any_change()) {
        return format!(
            "Do not roll out {key}: {why}. Give it its live value in the cluster file, render, and deliver."
        );
    }
    match kind {
        "KubeletConfiguration" => format!(
            "Run {} here; then on each node `kubeadm upgrade node phase kubelet-config --patches {KUBEADM_PATCHES}`, and \
             restart the kubelet.",
            phase("upload-config kubelet")
        ),
        "KubeProxyConfiguration" => format!("Run {} here, and restart its DaemonSet.", phase("addon kube-proxy")),
        _ if paths.iter().any(|path| path == "apiServer.certSANs") => {
            format!(
                "Run {} here; then {IN_TURN} {} and {REWRITE}.",
                phase("upload-config kubeadm"),
                reissue(planned)
            )
        }
        _ => rewriting_the_control_plane(),
    }
}

/// An adopted cluster may leave out the port, or with one control plane the endpoint, which is then that one's address.
fn has_the_endpoint(expected: &Expected, live: &Json) -> bool {
    let stored = match live[ENDPOINT].as_str().filter(|text| !text.is_empty()) {
        Some(text) => text.parse().ok(),
        None if expected.peers().iter().any(|it| it.roles.has(Role::ControlPlane)) => None,
        None => expected
            .addresses
            .first()
            .map(|address| Endpoint::at(*address, ports::API_SERVER)),
    };
    stored.is_some() && stored == expected.endpoint
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let settings = facts.settings()?;
    let cluster = settings
        .documents
        .iter()
        .find(|(planned, _)| planned["kind"] == "ClusterConfiguration");
    let (planned, live) = cluster.ok_or(FactError::new("the cluster has no ConfigMap kubeadm-config"))?;
    let version = |document: &Json| Version::find_in(document["kubernetesVersion"].as_str()?);
    // Uploading anything now would upload the wrong version too.
    if let Some((planned, live)) = version(planned)
        .zip(version(live))
        .filter(|(planned, live)| planned != live)
    {
        let advice = match live > planned {
            true => format!("Set `kubernetes.version` to {live}, render and apply."),
            false => format!(
                "Upgrade to v{planned} as Kubernetes' own guide says. Give `kubeadm upgrade apply` and `kubeadm upgrade \
                 node` the flag `--patches {KUBEADM_PATCHES}`."
            ),
        };
        return Ok(Verdict::warn(
            format!("the cluster is at {live}, and the cluster file at {planned}"),
            advice,
        ));
    }
    let stored = settings.documents.iter().filter_map(|(planned, live)| {
        let (kind, mut paths) = (planned["kind"].as_str()?, differences(planned, live));
        paths.retain(|path| path != ENDPOINT || !has_the_endpoint(&facts.expected, live));
        let verdict = Verdict::warn(
            "the live cluster has not taken up the cluster file",
            commands(planned, kind, &paths),
        );
        (!paths.is_empty()).then(|| verdict.citing(paths.iter().map(|path| format!("{kind} differs in {path}"))))
    });
    let running = settings.pods.iter().filter_map(|Pod { name, pointer, command }| {
        let wanted = flags(live.pointer(pointer)?);
        let (flag, _) = wanted
            .iter()
            .find(|(flag, value)| !command.contains(&format!("--{flag}={value}")))?;
        let summary = format!("this host's {name} has not taken up the cluster's settings");
        Some(
            Verdict::warn(summary, format!("Run {REWRITE} here.")).because(format!("its manifest differs in --{flag}")),
        )
    });
    Ok(Verdict::pass("the live cluster has the cluster file's settings").unless(stored.chain(running)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::settings::Settings;

    fn with(version: &str, live_value: &str, running: &str) -> Fact<Verdict> {
        let document = |version: &str, value: &str| json!({"kind": "ClusterConfiguration", "kubernetesVersion": version, "apiServer": {"extraArgs": {"v": value}}});
        let pods = vec![Pod {
            name: "kube-apiserver",
            pointer: "/apiServer/extraArgs",
            command: vec![running.into()],
        }];
        let documents = vec![(document("v1.34.3", "2"), document(version, live_value))];
        judge(&given!(joined(founder()); settings = Settings { documents, pods }))
    }

    #[test]
    fn a_second_control_plane_needs_a_stored_endpoint() {
        assert!(has_the_endpoint(&founder(), &json!({ENDPOINT: "api.example"})));
        assert!(!has_the_endpoint(&founder(), &json!({ENDPOINT: "api.example:8443"})));
        let at_its_address = Expected {
            endpoint: "192.0.2.11".parse().ok(),
            ..founder()
        };
        assert!(!has_the_endpoint(&at_its_address, &json!({})));
        assert!(has_the_endpoint(&without_bundle(at_its_address), &json!({})));
    }

    #[test]
    fn each_step_on_a_settings_way_is_named_and_an_upgrade_only_warns() {
        says(
            with("v1.34.3", "1", "--v=1"),
            Warn,
            "upload-config kubeadm --config /etc/joinwright/kubeadm-settings.yaml",
        );
        says(with("v1.34.3", "2", "--v=1"), Warn, "its manifest differs in --v");
        says(with("v1.34.3", "2", "--v=2"), Pass, "has the cluster file's");
        says(
            with("v1.35.1", "2", "--v=2"),
            Warn,
            "Set `kubernetes.version` to 1.35.1",
        );
    }
}
