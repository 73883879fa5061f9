//! Tests that the different ways to write a cluster file give the same result, and that values are kept as written.

use joinwright_model::systemd::parse_environment_file;
use joinwright_model::text_file::TextFile;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_yaml::Value as Yaml;

use crate::project::{CLUSTER, FileTree, Project, edited_cluster};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Renders a cluster file without secrets, so that the output is the same each time, and returns the output.
fn render_without_secrets(cluster_file: impl AsRef<[u8]>) -> FileTree {
    let project = Project::new(cluster_file);
    project.render_with("--no-secrets");
    project.read_tree("out")
}

fn parse_documents(text: &str) -> Vec<Yaml> {
    serde_yaml::Deserializer::from_str(text)
        .map(|document| Yaml::deserialize(document).unwrap())
        .collect()
}

/// Returns `CLUSTER` in UTF-16, with a byte order mark and CRLF line endings.
fn cluster_in_utf16(to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let text = format!("{BYTE_ORDER_MARK}{CLUSTER}").replace('\n', "\r\n");
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// Returns `CLUSTER` with cp2 taking its roles from cp1 through a merge key.
fn cluster_with_merge_key() -> String {
    edited_cluster("- {name: cp1", "- &cp {name: cp1")
        .replace("100.12, roles: [control-plane, etcd]", "100.12, <<: *cp")
}

/// Returns `CLUSTER` with a leading `---` and the nodes in reverse order.
fn cluster_with_reversed_nodes() -> String {
    let (other_sections, nodes) = CLUSTER.split_once("nodes:\n").unwrap();
    let reversed_nodes: Vec<_> = nodes.lines().rev().collect();
    format!("---\n{other_sections}nodes:\n{}\n", reversed_nodes.join("\n"))
}

#[test]
fn equivalent_cluster_files_give_the_same_bundles() {
    let variants: [Vec<u8>; 10] = [
        format!("{BYTE_ORDER_MARK}{CLUSTER}").into(),
        CLUSTER.replace('\n', "\r\n").into(),
        cluster_in_utf16(u16::to_le_bytes),
        cluster_in_utf16(u16::to_be_bytes),
        cluster_with_merge_key().into(),
        edited_cluster("1.34.3", "v1.34.3").into(),
        edited_cluster("name: w1", "name: W1").into(),
        edited_cluster("control-plane, etcd", "etcd, master").into(),
        edited_cluster("[worker]", "worker").into(),
        cluster_with_reversed_nodes().into(),
    ];
    let expected = render_without_secrets(CLUSTER);
    for variant in variants {
        let output = render_without_secrets(&variant);
        assert!(output == expected, "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn labels_and_names_are_kept_as_written() {
    // A YAML parser may read 1.10 and 007 as numbers, and `true` and `no` as booleans.
    let output = render_without_secrets(edited_cluster(
        "name: w1",
        "labels: {a: 1.10, b: true, c: 007}, name: no",
    ));
    let (_mode, config) = &output["nodes/no/files/etc/kubernetes/kubeadm.yaml"];
    assert!(
        config.contains("name: \"no\"") && config.contains("\"a=1.10,b=true,c=007\""),
        "{config}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    // The text has characters that are special in YAML or in an environment file. U+2028 is a line separator.
    #[test]
    fn any_text_reads_back_unchanged_from_the_rendered_files(text in r#"[a-c "'$%#:{}\\`\né\u{2028}-]{1,12}"#) {
        let quoted = serde_json::to_string(&text).unwrap().replace('\u{2028}', "\\u2028");
        // An etcd setting must be on one line, so letters replace its line breaks.
        let quoted_on_one_line = quoted.replace("\\n", "n").replace("\\u2028", "u");
        let output = render_without_secrets(format!(
            "{CLUSTER}\
             kubeadm: {{clusterConfiguration: {{apiServer: {{extraArgs: {{x: {quoted}}}}}}}}}\n\
             etcd: {{settings: {{log-outputs: {quoted_on_one_line}}}}}"
        ));

        let (_mode, kubeadm_yaml) = &output["nodes/cp1/files/etc/kubernetes/kubeadm.yaml"];
        let cluster_configuration = &parse_documents(kubeadm_yaml)[1];
        let flag = &cluster_configuration["apiServer"]["extraArgs"][0];
        prop_assert_eq!(flag["value"].as_str(), Some(text.as_str()));

        let (_mode, etcd_conf) = &output["nodes/cp1/files/etc/etcd/etcd.conf"];
        let last_variable = parse_environment_file(&TextFile::new("", etcd_conf)).pop().unwrap();
        prop_assert_eq!(last_variable.value, text.replace('\n', "n").replace('\u{2028}', "u"));
    }
}

#[test]
fn a_single_value_is_read_as_a_list_in_kubeadm_settings() {
    let render_with_cert_sans = |cert_sans: &str| {
        let project = Project::new(format!(
            "{CLUSTER}kubeadm: {{clusterConfiguration: {{apiServer: {{certSANs: {cert_sans}}}}}}}"
        ));
        project.render_with("--no-secrets");
        project.read_bundle_file("cp1", "/etc/kubernetes/kubeadm.yaml")
    };
    assert_eq!(render_with_cert_sans("b.example"), render_with_cert_sans("[b.example]"));
}
