//! Reads the files whose documents have `apiVersion` and `kind`, and passes each document to the module for its kind.

/// Checks the API version of kubeadm's documents.
mod api_version;
/// Reads ClusterConfiguration, and the configuration of the kubelet and kube-proxy.
mod cluster_config;
/// Flattens a configuration document into the settings that differ from kubeadm's defaults.
mod flatten;
/// Reads kubeconfigs.
mod kubeconfig;
/// Reads InitConfiguration and JoinConfiguration.
mod node_config;
/// Reads Node objects.
mod nodes;
/// Reads the static pods of a control plane.
mod static_pods;

use super::findings::Findings;
use super::input::{DetectedFile, FileKind, InputFile, files_of_kind};
use super::state::ImportState;
use super::yaml_item::{YamlItem, parse_documents, parse_documents_at};

/// The keys under which the ConfigMaps `kubeadm-config`, `kubelet-config` and `kube-proxy` hold their documents.
const CONFIG_MAP_KEYS: [&str; 3] = ["ClusterConfiguration", "kubelet", "config.conf"];

/// Reads those of `files` that hold Kubernetes-style documents.
pub fn read(files: &[DetectedFile<'_>], state: &mut ImportState) {
    let mut documents = Vec::new();
    for input in files_of_kind(files, FileKind::Kubernetes) {
        for document in documents_in(input, &mut state.findings) {
            documents.push((input, document));
        }
    }

    // Nodes are read first, because the hosts in the other documents are matched to them.
    let (nodes, others): (Vec<_>, Vec<_>) = documents.into_iter().partition(|(_, document)| is_node(document));
    for (_, node) in nodes {
        nodes::read(&node, state);
    }
    for (input, document) in others {
        read_document(input, &document, state);
    }
}

/// Returns a file's documents. A List is replaced by its items, and a ConfigMap by the documents in it.
fn documents_in(input: &InputFile, findings: &mut Findings) -> Vec<YamlItem> {
    let mut documents = Vec::new();
    for (position, document) in parse_documents(&input.file, findings).into_iter().enumerate() {
        let kind = document.text_at("kind");
        if kind == "Pod" && position > 0 {
            let description = "a Pod that is not the file's first document. The kubelet ignores it too";
            findings.warn_not_imported(&document.location, description);
        } else if kind.ends_with("List") {
            for item in document.items_at("items") {
                documents.extend(unpack_config_map(item, findings));
            }
        } else {
            documents.extend(unpack_config_map(document, findings));
        }
    }
    documents
}

/// Returns the configuration documents in a ConfigMap. Any other document is returned as it is.
fn unpack_config_map(document: YamlItem, findings: &mut Findings) -> Vec<YamlItem> {
    if document.text_at("kind") != "ConfigMap" {
        return vec![document];
    }
    let Some(data) = document.get("data") else {
        return vec![document];
    };

    let mut embedded = Vec::new();
    for (key, value) in data.entries() {
        if CONFIG_MAP_KEYS.contains(&key) {
            embedded.extend(parse_documents_at(value.text(), &value.location, findings));
        }
    }
    embedded
}

fn is_node(document: &YamlItem) -> bool {
    // In a NodeList that comes straight from the API, the items have no `kind`.
    document.text_at("kind") == "Node" || document.get("status.nodeInfo").is_some()
}

/// Reads a document that is not a Node.
fn read_document(input: &InputFile, document: &YamlItem, state: &mut ImportState) {
    match document.text_at("kind").as_str() {
        "Pod" => static_pods::read(input, document, state),
        "Config" => kubeconfig::read(input, document, state),
        "ClusterConfiguration" => {
            api_version::check(document, state);
            cluster_config::read_cluster_configuration(document, state);
        }
        "InitConfiguration" | "JoinConfiguration" => {
            api_version::check(document, state);
            node_config::read(input, document, state);
        }
        "KubeletConfiguration" => {
            cluster_config::read_component_configuration(input, document, "kubeadm.kubeletConfiguration", state);
        }
        "KubeProxyConfiguration" => {
            cluster_config::read_component_configuration(input, document, "kubeadm.kubeProxyConfiguration", state);
        }
        "" => {
            let reason = format!("the document in line {} has no `kind`", document.location.line);
            state.findings.add_skipped_file(input, reason);
        }
        kind => {
            let reason = format!("import does not read documents of the kind `{kind}`");
            state.findings.add_skipped_file(input, reason);
        }
    }
}
