//! Builds the cluster file from the values that were found in the imported files.
//!
//! Each key gets the value that most files give. If no file gives a required key, its value is either assumed (with a
//! comment) or marked `<missing>`. Both cases are reported.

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
    let token_hint =
        candidates.missing_value_hint_or("etcd.token", "the ETCD_INITIAL_CLUSTER_TOKEN of any etcd member");
    let no_key_prefix = "";
    let mut settings = Settings::from_chosen(candidates.choose_values(no_key_prefix, &mut findings));

    let etcd_mode = cluster::complete_etcd(&mut settings, &state.hosts, &token_hint, &mut findings);
    let nodes = nodes::build_all(state.hosts, &etcd_mode, &mut findings);
    cluster::complete_other_settings(&mut settings, &nodes, &mut findings);

    let cluster_name = settings.text("name").unwrap_or_default().to_owned();
    let draft = Draft {
        cluster: settings,
        nodes,
    };
    let text = validate::write_and_validate(draft, &mut findings);
    (text, findings.into_report(cluster_name))
}

/// Separates real disagreements between the files from values that differ only in how precise they are.
fn reconcile_candidates(cluster: &mut Candidates) {
    // kubeadm's config says "external" for any etcd that is not stacked, including one that systemd runs on the nodes.
    cluster.prefer_specific("etcd.mode", "systemd", "external");
    // Calico's annotations on a Node do not show whether Calico keeps its data in etcd.
    cluster.prefer_specific("network.cni.name", "calico-etcd", "calico");
    // A kubelet's version conflicts with the cluster's only if the minor release differs, because kubeadm takes the
    // newest patch release whatever the kubelet's version is. A kubelet's version is recorded as a fallback (used only
    // if no file states the cluster's), so it has to be made definite for a conflict to be reported.
    let differ_in_minor_release = |first: &Yaml, second: &Yaml| minor_release(first) != minor_release(second);
    cluster.make_conflicting_fallbacks_definite("kubernetes.version", differ_in_minor_release);
}

fn minor_release(version: &Yaml) -> Option<u32> {
    Some(Version::find_in(version.as_str()?)?.minor)
}
