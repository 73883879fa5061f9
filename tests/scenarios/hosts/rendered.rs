//! The real programs judge the rendered files.

use std::fs;

use joinwright_tests::{KUBERNETES, Lab};

fn examples() -> Vec<(String, String)> {
    let paths = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.extension().is_some_and(|ending| ending == "yaml"));
    files
        .map(|path| {
            (
                path.file_stem().unwrap().to_str().unwrap().to_owned(),
                fs::read_to_string(path).unwrap(),
            )
        })
        .collect()
}

fn render(lab: &Lab, folder: &str, cluster_file: &str) {
    lab.write(&format!("{folder}/cluster.yaml"), cluster_file);
    lab.joinwright(&["render", &format!("{folder}/cluster.yaml")]).exits(0);
}

#[test]
fn each_kubeadm_accepts_every_example() {
    let lab = Lab::default();
    let host = lab.boot("host", 2);
    let versions = host.sh("ls /lab/programs/kubernetes");
    assert_eq!(
        versions.lines().map(|version| &version[..4]).collect::<Vec<_>>(),
        ["1.30", "1.31", "1.32", "1.33", "1.34"]
    );
    for version in versions.lines() {
        for (name, example) in examples() {
            assert!(example.contains(KUBERNETES), "{name}");
            render(
                &lab,
                &format!("{version}/{name}"),
                &example.replace(KUBERNETES, version),
            );
            let said = host.sh(&format!(
                "for config in /lab/share/{version}/{name}/out/nodes/*/files/etc/kubernetes/kubeadm*.yaml; do
                   /lab/programs/kubernetes/{version}/kubeadm config validate --config $config 2>&1
                 done"
            ));
            assert!(
                said.lines().count() >= 3 && said.lines().all(|line| line == "ok"),
                "{name} on {version}: {said}"
            );
        }
    }
}

#[test]
fn systemd_accepts_every_unit() {
    let lab = Lab::default();
    let host = lab.boot("host", 2);
    examples()
        .iter()
        .for_each(|(name, example)| render(&lab, name, example));
    let said = host
        .sh("cp /lab/share/bin/joinwright-agent /usr/bin/; for unit in $(find /lab/share -name '*.service'); do systemd-analyze verify $unit 2>&1; echo ok; done");
    assert!(
        said.lines().count() >= 6 && said.lines().all(|line| line == "ok"),
        "{said}"
    );
}
