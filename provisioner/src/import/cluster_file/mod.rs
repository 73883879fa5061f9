//! Builds the cluster file from the values that the readers found.
//!
//! Each key gets the value that most files give. A required key that no file gives is either assumed, with a comment,
//! or marked `<missing>`. Both are reported.

/// Completes the settings that apply to the whole cluster.
mod cluster;
/// Turns each host into an entry of `nodes`.
mod nodes;
/// The chosen settings, before they are written as YAML.
mod settings;
/// Writes the settings as YAML.
mod text;
/// Validates the YAML, and removes the optional settings that are refused.
mod validate;

use joinwright_model::report::Report;
use joinwright_model::versions::Version;
use serde_yaml::Value as Yaml;

use super::state::{Candidates, ImportState};
use settings::{Draft, Settings};

/// Returns the text of the cluster file, and the report with all findings of the import.
pub fn build(state: ImportState) -> (String, Report) {
    let mut candidates = state.cluster;
    let mut findings = state.findings;

    reconcile_candidates(&mut candidates);
    let token_note = candidates.missing_note_or("etcd.token", "the ETCD_INITIAL_CLUSTER_TOKEN of any etcd member");
    let mut settings = Settings::from_chosen(candidates.resolve("", &mut findings));

    let etcd_mode = cluster::complete_etcd(&mut settings, &state.hosts, &token_note, &mut findings);
    let nodes = nodes::build_all(state.hosts, &etcd_mode, &mut findings);
    cluster::complete(&mut settings, &nodes, &mut findings);

    let cluster_name = settings.text("name").unwrap_or_default().to_owned();
    let draft = Draft {
        cluster: settings,
        nodes,
    };
    let text = validate::write_and_validate(draft, &mut findings);
    (text, findings.into_report(cluster_name))
}

/// Decides which differences between the files are real disagreements, and which only differ in precision.
fn reconcile_candidates(cluster: &mut Candidates) {
    // kubeadm calls an etcd under systemd external.
    cluster.prefer_specific("etcd.mode", "systemd", "external");
    // Calico's annotations on a Node do not show whether it keeps its data in etcd.
    cluster.prefer_specific("network.cni.name", "calico-etcd", "calico");
    // kubeadm takes the newest patch release, whichever the kubelet has. So only another minor release is a conflict.
    cluster.promote_conflicting_fallbacks("kubernetes.version", |a, b| minor_release(a) != minor_release(b));
}

fn minor_release(version: &Yaml) -> Option<u32> {
    Some(Version::find_in(version.as_str()?)?.minor)
}
