//! Compares and rewrites the kubelet's flags in kubeadm-flags.env. kubeadm writes that file only at the join.

use joinwright_model::join;
use joinwright_model::plan::Plan;
use joinwright_model::systemd::{last_variable, parse_environment_file, quote_environment_value};
use joinwright_model::text_file::TextFile;

use super::manifest_diff::{Settings, describe_differences, flags};

const VARIABLE: &str = "KUBELET_KUBEADM_ARGS";
/// The flags that the join sets from the node's own name, address, labels, taints and runtime.
const JOIN_FLAGS: [&str; 6] = [
    "--container-runtime-endpoint",
    "--hostname-override",
    "--node-ip",
    "--node-labels",
    "--pod-infra-container-image",
    "--register-with-taints",
];

/// The kubelet sets the other labels of `--node-labels` only when it registers.
const LABELS_SET_AT_EACH_START: [&str; 6] = [
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

fn read_flags(file: &TextFile) -> Settings {
    let variables = parse_environment_file(file);
    let value = last_variable(&variables, VARIABLE).map_or("", |variable| &variable.value);
    flags(&joinwright_model::systemd::split_words(value))
}

fn wanted_flags(file: &TextFile, plan: &Plan) -> Settings {
    let mut wanted = read_flags(file);
    wanted.retain(|name, _| JOIN_FLAGS.contains(&name.as_str()));
    if let Some(values) = wanted.get_mut("--node-labels") {
        for labels in values {
            *labels = join(labels.split(',').filter_map(|label| update_label(label, plan)), ",");
        }
    }
    for (name, value) in &plan.kubernetes.kubelet_extra_args {
        wanted.insert(format!("--{name}"), vec![value.clone()]);
    }
    wanted
}

/// Returns what a `KEY=VALUE` of `--node-labels` has to become, so that the kubelet's next start undoes no edit.
fn update_label(label: &str, plan: &Plan) -> Option<String> {
    let key = label.split('=').next()?;
    if !LABELS_SET_AT_EACH_START.contains(&key) {
        return Some(label.to_owned());
    }
    let (_, value) = plan.labels.iter().find(|(wanted, _)| wanted.as_str() == key)?;
    Some(format!("{key}={value}"))
}

/// Describes how the file differs from the cluster file's `kubeletExtraArgs`.
pub fn compare(file: &TextFile, plan: &Plan) -> Vec<String> {
    describe_differences(&wanted_flags(file, plan), &read_flags(file))
}

/// Returns the file's new text. It keeps the flags of the join, and any other variable.
pub fn rewrite(file: &TextFile, plan: &Plan) -> String {
    let mut words = Vec::new();
    for (name, values) in wanted_flags(file, plan) {
        words.extend(values.iter().map(|value| format!("{name}={value}")));
    }
    // kubeadm reads this line again at an upgrade. It expects it first, in double quotes and with nothing escaped.
    let mut text = format!("{VARIABLE}=\"{}\"\n", words.join(" "));
    for variable in parse_environment_file(file)
        .iter()
        .filter(|variable| variable.key != VARIABLE)
    {
        text += &format!("{}={}\n", variable.key, quote_environment_value(&variable.value));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::first_control_plane;

    #[test]
    fn a_flag_that_has_left_the_cluster_file_goes_and_those_of_the_join_stay() {
        let file = TextFile::new("flags", "KUBELET_KUBEADM_ARGS=\"--node-ip=10.0.0.1 --v=2 --old=1\"\n");
        let mut plan = first_control_plane().require_plan().unwrap().clone();
        plan.kubernetes.kubelet_extra_args = [("v".to_owned(), "3".to_owned())].into();
        let differences = [
            "has --old, which the cluster file does not set",
            "has another value of --v",
        ];
        assert_eq!(compare(&file, &plan), differences);

        let text = rewrite(&file, &plan);
        assert_eq!(text, "KUBELET_KUBEADM_ARGS=\"--node-ip=10.0.0.1 --v=3\"\n");
        assert!(compare(&TextFile::new("flags", text), &plan).is_empty());
    }
}
