//! Files as people type them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_yaml::Value as Yaml;

use crate::project::{CLUSTER, Project, Tree, edited};

fn preview(cluster_file: impl AsRef<[u8]>) -> Tree {
    let project = Project::new(cluster_file);
    project.render("--no-secrets");
    project.tree("out")
}

fn documents(text: &str) -> Vec<Yaml> {
    serde_yaml::Deserializer::from_str(text)
        .map(|document| Yaml::deserialize(document).unwrap())
        .collect()
}

#[test]
fn every_spelling_gives_the_same_bundles() {
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLUSTER}")
            .replace('\n', "\r\n")
            .encode_utf16()
            .flat_map(order)
            .collect()
    };
    let (head, nodes) = CLUSTER.split_once("nodes:\n").unwrap();
    let merged =
        edited("- {name: cp1", "- &cp {name: cp1").replace("100.12, roles: [control-plane, etcd]", "100.12, <<: *cp");
    let spellings: [Vec<u8>; 10] = [
        format!("\u{feff}{CLUSTER}").into(),
        CLUSTER.replace('\n', "\r\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        merged.into(),
        edited("1.34.3", "v1.34.3").into(),
        edited("name: w1", "name: W1").into(),
        edited("control-plane, etcd", "etcd, master").into(),
        edited("[worker]", "worker").into(),
        format!(
            "---\n{head}nodes:\n{}\n",
            nodes.lines().rev().collect::<Vec<_>>().join("\n")
        )
        .into(),
    ];
    let clean = preview(CLUSTER);
    for spelling in spellings {
        assert!(preview(&spelling) == clean, "{}", String::from_utf8_lossy(&spelling));
    }
}

#[test]
fn labels_and_names_stay_as_typed() {
    let tree = preview(edited("name: w1", "labels: {a: 1.10, b: true, c: 007}, name: no"));
    let config = &tree["nodes/no/files/etc/kubernetes/kubeadm.yaml"].1;
    assert!(
        config.contains("name: \"no\"") && config.contains("\"a=1.10,b=true,c=007\""),
        "{config}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_comes_back_from_the_files_that_we_write(text in r#"[a-c "'$%#:{}\\`\né\u{2028}-]{1,12}"#) {
        let quoted = serde_json::to_string(&text).unwrap().replace('\u{2028}', "\\u2028");
        let tree = preview(format!(
            "{CLUSTER}kubeadm: {{clusterConfiguration: {{apiServer: {{extraArgs: {{x: {quoted}}}}}}}}}\netcd: {{settings: {{log-outputs: {}}}}}",
            quoted.replace("\\n", "n").replace("\\u2028", "u")
        ));
        let cluster = &documents(&tree["nodes/cp1/files/etc/kubernetes/kubeadm.yaml"].1)[1];
        prop_assert_eq!(cluster["apiServer"]["extraArgs"][0]["value"].as_str(), Some(text.as_str()));

        let conf = joinwright_model::text_file::TextFile::new("", &tree["nodes/cp1/files/etc/etcd/etcd.conf"].1);
        let last = joinwright_model::systemd::environment_file(&conf).pop().unwrap();
        prop_assert_eq!(last.value, text.replace('\n', "n").replace('\u{2028}', "u"));
    }
}

#[test]
fn one_item_stands_for_its_list_in_kubeadms_settings() {
    let rendered = |sans: &str| {
        let project = Project::new(format!(
            "{CLUSTER}kubeadm: {{clusterConfiguration: {{apiServer: {{certSANs: {sans}}}}}}}"
        ));
        project.render("--no-secrets");
        project.file_of("cp1", "/etc/kubernetes/kubeadm.yaml")
    };
    assert_eq!(rendered("b.example"), rendered("[b.example]"));
}
