use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Each folder of samples in the form that `fuzz` takes.
fn samples() -> Vec<String> {
    let joined = |name: &str| {
        let collected =
            collect::collect(&[format!("{}/tests/imports/{name}", env!("CARGO_MANIFEST_DIR")).into()]).unwrap();
        let part = |it: &Source| {
            format!(
                "{}\n{}\0",
                it.on_host.as_ref().unwrap_or(&it.file.path).trim_start_matches('/'),
                it.file.text
            )
        };
        collected.sources.iter().map(part).collect()
    };
    [
        "hand-written-etcd/alpha",
        "kubeadm",
        "kubespray",
        "hosts.yaml",
        "stacked",
    ]
    .map(joined)
    .into()
}

#[test]
fn each_finding_is_in_the_manual() {
    let manual = include_str!("../../../docs/import.md");
    assert_eq!(
        findings::ALL.iter().find(|id| !manual.contains(&format!("`{id}`"))),
        None
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 1000, ..Default::default() })]

    #[test]
    fn a_damaged_file_gives_a_valid_cluster_file_or_a_failure(
        mut text in prop::sample::select(samples()),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, r#"[\[\]{}:=,"'\n #$*&!a1.é-]{0,3}"#), 0..4),
    ) {
        for (at, length, new) in edits {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), &new);
        }
        fuzz(text.as_bytes());
    }
}
