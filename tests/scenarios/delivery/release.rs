//! What packaging/build makes.

use joinwright_tests::{Lab, cluster_file, repository};

use crate::site::{SERVER, WORKER};

/// From this test run's programs, into the shared folder's dist.
pub fn build(lab: &Lab) {
    let script = "mkdir small; for name in joinwright joinwright-agent; do strip -o small/$name bin/$name; done";
    lab.run("sh", &["-ec", script]).exits(0);
    lab.run(repository().join("packaging/build"), &["--programs", "small", "dist"])
        .exits(0);
}

#[test]
fn the_packages_run_the_service_and_leave_the_nodes_files() {
    let lab = Lab::rendering(
        &cluster_file(&[("cp1", 11, SERVER), ("w1", 21, WORKER)]).replace("nodes:", "packages: false\nnodes:"),
    );
    build(&lab);
    let w1 = lab.boot_bare("w1", 21);
    w1.sh("cd /lab/share/dist; sha256sum -c SHA256SUMS; tar -C /tmp -xf joinwright-agent-*.tar.gz; /tmp/joinwright-agent-*/bin/* -V");
    w1.sh("dpkg -i /lab/share/dist/*.deb; systemctl is-enabled joinwright-agent");
    assert_eq!(w1.state_of_unit("joinwright-agent"), "inactive");
    w1.sh("cd /usr/share; zgrep -q repair man/man1/joinwright-agent-bootstrap.1.gz; zgrep -q diff man/man1/joinwright-render.1.gz
           . bash-completion/completions/joinwright-agent; complete -p joinwright-agent
           test -f ansible/collections/ansible_collections/joinwright/kubeadm/playbooks/bootstrap.yml");
    // The filesystem package owns the others, and rpm refuses a second owner.
    let owned = w1.sh("rpm -qlp /lab/share/dist/*.rpm");
    assert!(
        owned.contains("/usr/bin/joinwright-agent") && owned.lines().all(|path| path.contains("joinwright")),
        "{owned}"
    );
    w1.apply();
    w1.reboot();
    let program = "readlink /proc/$(systemctl show --value -p MainPID joinwright-agent)/exe";
    let serves = || {
        w1.wait_until("curl -fsS localhost:10291/metrics | grep '^joinwright_rounds_total [1-9]'");
        assert_eq!(w1.sh(program), "/usr/bin/joinwright-agent");
    };
    serves();
    for (remove, install) in [
        ("dpkg -r", "rpm --nodeps -i /lab/share/dist/joinwright-agent-*.rpm"),
        ("rpm -e", "dpkg -i /lab/share/dist/joinwright-agent_*"),
    ] {
        w1.sh(&format!("{remove} joinwright-agent"));
        assert_eq!(w1.state_of_unit("joinwright-agent"), "inactive");
        w1.check("--only drift.files").is_clean();
        // In between, `bootstrap` installs a copy, from which the package takes over.
        w1.run(&format!(
            "JOINWRIGHT_FAIL_AT=host joinwright-agent bootstrap {}",
            w1.bundle()
        ));
        assert_eq!(w1.sh(program), "/usr/local/bin/joinwright-agent");
        w1.sh(install);
        serves();
    }
}

#[cfg(feature = "full")]
#[test]
fn the_release_needs_only_an_old_glibc_and_cargo_installs_from_git() {
    let lab = Lab::default();
    // It fails if a program needs a later glibc, or another library.
    lab.run(repository().join("packaging/build"), &["dist"]).exits(0);
    let install = "cargo install --locked --debug --root installed --target-dir \"$JOINWRIGHT_CACHE/installing\" --git \"file://$1\" joinwright joinwright-agent";
    lab.run("sh", &["-ec", install, "sh", repository().to_str().unwrap()])
        .exits(0);
    let host = lab.boot_bare("any", 11);
    for programs in ["/lab/share/installed/bin", "/usr/bin"] {
        host.sh(&format!(
            "dpkg -i /lab/share/dist/*.deb; cd $(mktemp -d); {programs}/joinwright init; {programs}/joinwright render cluster.yaml
             {programs}/joinwright-agent check --bundle out/archives/w1.tar.gz --only host.cpus,kernel.version"
        ));
    }
}
