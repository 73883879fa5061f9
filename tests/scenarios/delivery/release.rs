//! Tests joinwright's own packages and archives, which packaging/build makes.
//!
//! The *lab* is a network of simulated hosts. The number after a host's name is the last byte of its address.

use joinwright_tests::{Host, Lab, cluster_file};

use crate::site::{CONTROL_PLANE_WITH_ETCD, WORKER};

#[test]
fn the_packages_run_the_service_and_removing_them_keeps_the_nodes_files() {
    let file = cluster_file(&[("cp1", 11, CONTROL_PLANE_WITH_ETCD), ("w1", 21, WORKER)]);
    let lab = Lab::with_cluster_file(&file.replace("nodes:", "packages: false\nnodes:"));
    lab.build_packages();
    let w1 = lab.boot_bare("w1", 21);
    the_checksums_match_and_the_archived_agent_runs(&w1);

    // The service is enabled, but does not start until `apply` has installed the node's rendered files.
    w1.sh("dpkg -i /lab/share/dist/*.deb; systemctl is-enabled joinwright-agent");
    assert_eq!(w1.state_of_unit("joinwright-agent"), "inactive");
    the_man_pages_completions_and_ansible_collection_are_installed(&w1);
    the_rpms_own_only_joinwrights_paths(&w1);

    w1.apply();
    w1.reboot();
    assert_packaged_agent_runs(&w1);

    // Replace the .deb with the .rpm, and then the .rpm with the .deb.
    reinstall_agent(&w1, "dpkg -r", "rpm --nodeps -i /lab/share/dist/joinwright-agent-*.rpm");
    reinstall_agent(&w1, "rpm -e", "dpkg -i /lab/share/dist/joinwright-agent_*");
}

fn the_checksums_match_and_the_archived_agent_runs(host: &Host<'_>) {
    host.sh("cd /lab/share/dist
         sha256sum -c SHA256SUMS
         tar -C /tmp -xf joinwright-agent-*.tar.gz
         /tmp/joinwright-agent-*/bin/* -V");
}

fn the_man_pages_completions_and_ansible_collection_are_installed(host: &Host<'_>) {
    host.sh("cd /usr/share
         zgrep -q repair man/man1/joinwright-agent-bootstrap.1.gz
         zgrep -q diff man/man1/joinwright-render.1.gz
         . bash-completion/completions/joinwright-agent
         complete -p joinwright-agent
         test -f ansible/collections/ansible_collections/joinwright/kubeadm/playbooks/bootstrap.yml");
}

/// On the RHEL family, the package `filesystem` owns folders such as /usr/bin, and rpm refuses a second owner.
fn the_rpms_own_only_joinwrights_paths(host: &Host<'_>) {
    let paths = host.sh("rpm -qlp /lab/share/dist/*.rpm");
    assert!(paths.contains("/usr/bin/joinwright-agent"), "{paths}");
    assert!(paths.lines().all(|path| path.contains("joinwright")), "{paths}");
}

/// Removes the agent's package, lets `bootstrap` install its own copy of the agent, and installs a package again.
///
/// The removal must keep the node's files, and the new package must take the service over from the copy.
fn reinstall_agent(host: &Host<'_>, remove_command: &str, install_command: &str) {
    host.sh(&format!("{remove_command} joinwright-agent"));
    assert_eq!(host.state_of_unit("joinwright-agent"), "inactive");
    host.check("--only drift.files").assert_clean();

    // `bootstrap` kills itself at the stage `host`, just after it has installed its copy and started the service.
    let bundle = host.bundle();
    host.run(&format!("JOINWRIGHT_FAIL_AT=host joinwright-agent bootstrap {bundle}"));
    assert_eq!(service_binary(host), "/usr/local/bin/joinwright-agent");

    host.sh(install_command);
    assert_packaged_agent_runs(host);
}

/// Waits until the service has finished a run of the checks, and asserts that it runs the package's binary.
#[track_caller]
fn assert_packaged_agent_runs(host: &Host<'_>) {
    host.wait_until("curl -fsS localhost:10291/metrics | grep '^joinwright_rounds_total [1-9]'");
    assert_eq!(service_binary(host), "/usr/bin/joinwright-agent");
}

/// Returns the path of the binary that the agent's service is running.
fn service_binary(host: &Host<'_>) -> String {
    host.sh("readlink /proc/$(systemctl show --value -p MainPID joinwright-agent)/exe")
}

#[cfg(feature = "full")]
#[test]
fn the_release_needs_only_an_old_glibc_and_cargo_installs_from_git() {
    use joinwright_tests::repository;

    let lab = Lab::default();
    // The script fails if a binary needs a newer glibc, or any other library.
    lab.run(repository().join("packaging/build"), &["dist"]).exits(0);

    let cargo_install = r#"cargo install --locked --debug --root installed --target-dir "$JOINWRIGHT_CACHE/installing" \
                             --git "file://$1" joinwright joinwright-agent"#;
    lab.run("sh", &["-ec", cargo_install, "sh", repository().to_str().unwrap()])
        .exits(0);

    // Both cargo's binaries and the packages' can render a new cluster file, and check a host against it.
    let host = lab.boot_bare("any", 11);
    for folder in ["/lab/share/installed/bin", "/usr/bin"] {
        host.sh(&format!(
            "dpkg -i /lab/share/dist/*.deb
             cd $(mktemp -d)
             {folder}/joinwright init
             sed -i 's/install: true/install: false/' cluster.yaml
             {folder}/joinwright render cluster.yaml
             {folder}/joinwright-agent check --bundle out/archives/w1.tar.gz --only host.cpus,kernel.version"
        ));
    }
}
