//! Tests how `bootstrap` installs containerd, Kubernetes and etcd on a bare host. No node joins here.
//!
//! The *lab* is a network of simulated hosts. The number after a host's name is the last byte of its address.
//! A `Site` is a lab with a workstation, which runs a load balancer, a file server and a proxy.
//!
//! The agent exits with 1 on a failure, with 3 if it times out, and with 4 if a dry run finds changes.

use joinwright_model::report::Status::{Fail, Pass};
use joinwright_tests::{CommandOutput, Host, KUBERNETES_VERSION, Lab};

use crate::site::*;

/// A Kubernetes version that the lab's repositories do not have.
const MISSING_VERSION: &str = "1.34.2";
const MISSING_VERSION_ERROR: &str = "no repository offers kubeadm 1.34.2, only 1.34.99-1.1, 1.34.3-1.1";

/// Runs `bootstrap`, and makes it kill itself when it reaches `fail_point`.
///
/// That is the name of a stage, or of a point within a stage. The stages that follow the installation of packages are
/// `apply`, `service` and `host`, in that order. All three come before etcd or kubeadm starts.
#[track_caller]
fn bootstrap_killed_at(host: &Host<'_>, fail_point: &str) -> CommandOutput {
    let archive = format!("/lab/share/out/archives/{}.tar.gz", host.name);
    // `|| exit $?` turns the death by SIGKILL into the exit code 137.
    let script = format!("JOINWRIGHT_FAIL_AT={fail_point} joinwright-agent bootstrap {archive} || exit $?");
    host.run(&script).exits(137)
}

#[test]
fn apt_installs_and_holds_the_planned_versions_and_no_etcd_starts() {
    let site = Site::new();
    let file = site.cluster_file(&[("cp1", 11, CONTROL_PLANE_WITH_ETCD)]);
    site.lab.render(&file);
    let workstation = site.boot_workstation();
    workstation.start_registry("kube-apiserver");
    let cp1 = site.lab.boot_bare("cp1", 11);
    cp1.bootstrap("--dry-run")
        .exits(4)
        .prints(&format!("install containerd 1.7, kubeadm {KUBERNETES_VERSION}"));

    // Interrupt the installation just after apt has finished.
    let interrupted_run = bootstrap_killed_at(&cp1, "packages-installed");
    cp1.reboot();
    turning_packages_off_gives_up_the_installation(&cp1, &file);

    // Resume it with the original cluster file.
    site.lab.render(&file);
    let resumed_run = bootstrap_killed_at(&cp1, "host");
    cp1.reboot();
    the_packages_are_held_against_upgrades(&cp1);
    etcd_and_nftables_are_installed_but_disabled(&cp1);
    let logs = cp1.sh("journalctl; cat /var/lib/joinwright/*.json");
    assert_no_secret(&site.lab, &format!("{interrupted_run}{resumed_run}{logs}"));

    containerd_pulls_from_the_mirror_through_the_proxy(&cp1);
    let remaining_changes = &cp1.bootstrap("--dry-run -o json").json()["changes"];
    assert_eq!(
        remaining_changes,
        &serde_json::json!(["join the cluster as control-plane and etcd"])
    );

    a_kubelet_of_another_version_is_replaced(&cp1);
}

/// Bootstraps with `packages: false` after an interrupted installation, and then restores the interrupted state.
fn turning_packages_off_gives_up_the_installation(cp1: &Host<'_>, file: &str) {
    // Save the interrupted state.
    cp1.sh("mkdir /root/kept; cp -a --parents /etc/systemd/system /var/lib/joinwright /root/kept");

    cp1.lab.render(&with_packages(file, "false"));
    bootstrap_killed_at(cp1, "apply").prints("give up the installation");
    // `find` must print none of the files that mark an unfinished installation.
    let leftovers_and_etcd_state = cp1.sh(
        "find /etc/systemd/system /var/lib/joinwright -name '*installing*' -o -name packages.json
         systemctl is-enabled etcd || true",
    );
    assert_eq!(leftovers_and_etcd_state, "disabled");

    cp1.sh("cp -a /root/kept/. /; systemctl daemon-reload");
}

/// The repository also has newer Kubernetes packages, which `apt-get upgrade` must not install.
fn the_packages_are_held_against_upgrades(cp1: &Host<'_>) {
    assert_eq!(
        cp1.sh("apt-mark showhold | xargs"),
        "containerd etcd-client etcd-server kubeadm kubectl kubelet"
    );
    // apt needs the variables in proxy.env to reach the repository.
    let version_after_upgrade = cp1.sh("set -a; . /etc/joinwright/proxy.env
         apt-get upgrade -qqy >/dev/null
         kubeadm version -o short");
    assert_eq!(version_after_upgrade, format!("v{KUBERNETES_VERSION}"));
}

/// Left to itself, Debian's etcd package starts a cluster of one member, whose data would block the real cluster.
fn etcd_and_nftables_are_installed_but_disabled(cp1: &Host<'_>) {
    let etcd_data_and_state = cp1.sh("find /var/lib/etcd* -name member; systemctl is-enabled etcd || true");
    assert_eq!(etcd_data_and_state, "disabled");

    let nftables_state = cp1.sh("nft list tables >/dev/null; systemctl show --value -p UnitFileState nftables");
    assert_eq!(nftables_state, "disabled");
}

fn containerd_pulls_from_the_mirror_through_the_proxy(cp1: &Host<'_>) {
    cp1.check("--only runtime,network.proxy,drift.files --wait 60s")
        .assert_clean()
        .assert_finding("runtime.pause-image", Pass, &["pause:3.10.1"])
        .assert_finding("network.proxy", Pass, &["excluded"]);

    // The mirror has only the API server's image, so the other pulls fail and the exit code is not checked.
    cp1.run(&format!(
        "kubeadm config images pull --kubernetes-version {KUBERNETES_VERSION}"
    ))
    .prints("Pulled registry.k8s.io/kube-apiserver");
}

fn a_kubelet_of_another_version_is_replaced(cp1: &Host<'_>) {
    // Install the lab's newer kubelet package. It is empty, so add a kubelet to it that only prints its version.
    cp1.sh(r"dpkg -i /lab/repository/deb/kubelet_*.99-*
          echo /usr/bin/kubelet >>/var/lib/dpkg/info/kubelet.list
          printf '#!/bin/sh\necho v1.34.99' | install /dev/stdin /usr/bin/kubelet");
    bootstrap_killed_at(cp1, "host").prints(&format!("installed kubelet {KUBERNETES_VERSION}"));
}

#[test]
fn a_failed_installation_names_its_cause_and_leaves_nothing_behind() {
    let site = Site::new();
    let file = site.cluster_file(&[("cp1", 11, CONTROL_PLANE_WITH_ETCD), ("w1", 21, WORKER)]);
    site.lab.render(&file);
    let workstation = site.boot_workstation();
    let w1 = site.lab.boot_bare("w1", 21);

    let with_missing_version = file.replace(KUBERNETES_VERSION, MISSING_VERSION);
    assert_bootstrap_fails_cleanly(&w1, &with_missing_version, MISSING_VERSION_ERROR);
    assert_eq!(w1.bootstrap_result()["stage"], "packages");

    let with_wrong_url = file.replace("/repository/deb", "/typo");
    assert_bootstrap_fails_cleanly(&w1, &with_wrong_url, "does not have a Release file");

    let with_wrong_key = with_repository_key(&file, "file:///usr/share/keyrings/debian-archive-keyring.gpg");
    assert_bootstrap_fails_cleanly(&w1, &with_wrong_key, "is not signed");

    let with_missing_key = with_repository_key(&file, "file:///none");
    assert_bootstrap_fails_cleanly(&w1, &with_missing_key, "cannot fetch the key file:///none");

    publish_repository_with_expired_key(&site.lab);
    let repository = format!("{{deb: '{FILE_SERVER}/share/expired', key: 'file:///lab/share/expired/key.asc'}}");
    let with_expired_key = with_packages(&file, &format!("{{repositories: {repository}}}"));
    assert_bootstrap_fails_cleanly(&w1, &with_expired_key, "signing key has expired");

    // Another node's bundle is refused before anything is installed.
    w1.agent("bootstrap /lab/share/out/nodes/cp1")
        .exits(1)
        .prints("This host is w1");
    assert_bootstrap_fails_cleanly(&w1, &with_packages(&file, "false"), "kubeadm is not installed");

    let with_right_key = with_repository_key(&file, "file:///lab/repository/key.asc");
    site.lab.render(&with_right_key);
    bootstrap_waits_for_an_unreachable_repository(&workstation, &w1);
}

/// Writes an empty apt repository to the shared folder `expired`. As on pkgs.k8s.io, the key's life has been extended,
/// but the repository still has the old copy.
fn publish_repository_with_expired_key(lab: &Lab) {
    let script = r#"mkdir expired; cd expired
        export GNUPGHOME=$(mktemp -d)
        trap 'gpgconf --kill all; rm -r "$GNUPGHOME"' EXIT
        gpg='gpg --quiet --batch'
        $gpg --faked-system-time 20240101T000000! --passphrase '' --quick-generate-key old ed25519 sign 1m
        $gpg --armor --export >key.asc
        $gpg --quick-set-expire $($gpg --with-colons --list-keys | grep ^fpr | cut -d: -f10) never
        touch Packages
        apt-ftparchive release . | $gpg --digest-algo SHA512 --clearsign --output InRelease"#;
    lab.run("sh", &["-ec", script]).exits(0);
}

/// Changes the cluster file to use only the lab's apt repository, with the signing key at this URL.
fn with_repository_key(file: &str, key_url: &str) -> String {
    let packages = format!("{{repositories: {{deb: '{FILE_SERVER}/repository/deb', key: '{key_url}'}}}}");
    with_packages(file, &packages)
}

/// Renders the file, and asserts that `bootstrap` fails with `cause` and leaves no repository and no containerd.
#[track_caller]
fn assert_bootstrap_fails_cleanly(host: &Host<'_>, file: &str, cause: &str) {
    host.lab.render(file);
    // Otherwise apt would use the package lists of the previous attempt.
    host.sh("rm -rf /var/lib/apt/lists/*");

    let bootstrap = host.bootstrap("--timeout 60s").exits(1).prints(cause);
    assert_no_secret(host.lab, &bootstrap.to_string());
    let leftovers = host.sh("find /etc/apt/sources.list.d -type f; command -v containerd || true");
    assert_eq!(leftovers, "");
}

/// While the proxy is down, one `bootstrap` times out. A second one continues as soon as the proxy is back.
fn bootstrap_waits_for_an_unreachable_repository(workstation: &Host<'_>, w1: &Host<'_>) {
    workstation.sh("systemctl stop proxy");
    w1.bootstrap("--timeout 25s")
        .exits(3)
        .prints("left), because a repository is out of reach");

    // Start the second `bootstrap` in the background, as the unit `waiting`.
    w1.sh("agent=$(command -v joinwright-agent)
         systemd-run -u waiting -E JOINWRIGHT_FAIL_AT=host $agent bootstrap /lab/share/out/nodes/w1");
    w1.wait_until("journalctl -u waiting | grep 'out of reach'");
    start_proxy(workstation);

    // The unit fails because it is killed at the stage `host`, which comes after the installation.
    w1.wait_until("systemctl is-failed waiting");
    assert_eq!(w1.sh("apt-mark showhold | xargs"), "containerd kubeadm kubelet");
}

#[test]
fn dnf_installs_and_holds_the_planned_versions() {
    let site = Site::new();
    let file = site.cluster_file(&[("cp1", 11, CONTROL_PLANE_WITH_ETCD), ("w1", 21, WORKER)]);
    site.lab.render(&file.replace(KUBERNETES_VERSION, MISSING_VERSION));
    site.boot_workstation();
    let w1 = site.lab.boot_bare("w1", 21);
    imitate_rocky_linux(&w1);
    w1.bootstrap("").exits(1).prints(MISSING_VERSION_ERROR);

    // With a version that exists, the installation succeeds.
    site.lab.render(&file);
    bootstrap_killed_at(&w1, "host");

    // The repository also has newer Kubernetes packages, which `dnf upgrade` must not install.
    let versions_after_upgrade = w1.sh("set -a; . /etc/joinwright/proxy.env
         dnf -qy upgrade >/dev/null
         rpm -q --qf '%{version} ' kubeadm kubelet");
    assert_eq!(
        versions_after_upgrade,
        format!("{KUBERNETES_VERSION} {KUBERNETES_VERSION}")
    );
    assert_eq!(
        w1.sh("cat /etc/dnf/dnf.conf"),
        "[main]\nexclude=kubelet containerd.io kubeadm"
    );
    w1.check("--only runtime --wait 60s").assert_clean();
}

/// RHEL 10's images lack netfilter's modules, and the last packages of Kubernetes 1.31 no longer bring conntrack.
#[test]
fn dnf_installs_the_modules_and_programs_that_kubernetes_packages_do_not_bring() {
    let site = Site::new();
    let w1 = site.lab.boot_bare("w1", 21);
    imitate_rocky_linux(&w1);
    let version = w1.sh("ls /lab/programs/kubernetes | grep ^1.31");
    let file = site.cluster_file(&[("cp1", 11, CONTROL_PLANE_WITH_ETCD), ("w1", 21, WORKER)]);
    let file = file
        .replace(KUBERNETES_VERSION, &version)
        .replace("mode: nftables", "mode: iptables")
        + &format!("    - {{rpm: '{FILE_SERVER}/share/extra', key: none}}\n");
    site.lab.render(&file);
    site.boot_workstation();

    // The lab has no packages of this version. Programs that did not come from a package are left alone.
    let release = w1.sh("uname -r");
    w1.sh(&format!(
        "cp /lab/programs/kubernetes/{version}/kubeadm /lab/programs/kubernetes/{KUBERNETES_VERSION}/kubelet /usr/bin/
         mkdir -p /lib/modules/{release}
         echo vxlan.ko: >/lib/modules/{release}/modules.dep"
    ));
    let check = || w1.check(&format!("--bundle {} --only kernel.modules,host.programs", w1.bundle()));
    check()
        .assert_finding("kernel.modules", Fail, &["xt_comment", "kernel-modules-extra"])
        .assert_finding("host.programs", Fail, &["conntrack"]);

    // At first the repository lacks the running kernel's modules, as a mirror does that has dropped older kernels.
    publish_rpm(&site.lab, "conntrack-tools", "/usr/sbin/conntrack", "#!/bin/sh");
    w1.bootstrap("")
        .exits(1)
        .prints("update the kernel together with its extra modules");

    let modules_package = format!("kernel-modules-extra-{release}");
    let modules = [
        "vxlan",
        "nft_compat",
        "xt_addrtype",
        "xt_comment",
        "xt_conntrack",
        "xt_MASQUERADE",
    ];
    let index = modules.map(|name| format!("{name}.ko:\n")).concat();
    publish_rpm(
        &site.lab,
        &modules_package,
        &format!("/usr/lib/modules/{release}/modules.dep"),
        &index,
    );
    bootstrap_killed_at(&w1, "service");

    w1.sh(&format!("rpm -q conntrack-tools {modules_package}"));
    assert_eq!(w1.sh("cat /etc/dnf/dnf.conf"), "[main]\nexclude=kubelet containerd.io");
    check().assert_finding("kernel.modules", Pass, &["xt_comment"]);
}

/// Adds a package with one executable file to the dnf repository in the shared folder `extra`.
fn publish_rpm(lab: &Lab, name: &str, path: &str, content: &str) {
    lab.write(&format!("{name}{path}"), content);
    let header = "Version: 1\nRelease: 1\nSummary: For the lab\nLicense: Apache-2.0\nAutoReqProv: no";
    lab.write(
        "package.spec",
        format!("Name: {name}\n{header}\n%description\n%files\n%attr(755, -, -) {path}\n"),
    );
    let script = format!(
        r#"rpmbuild --quiet -bb --buildroot "$PWD/{name}" \
             -D "_topdir $PWD/rpmbuild" -D "_rpmdir $PWD/extra" package.spec
           createrepo_c --quiet --general-compress-type gz extra"#
    );
    lab.run("sh", &["-ec", &script]).exits(0);
}

/// Makes a Debian host call itself Rocky Linux, and sets up Debian's dnf and rpm.
///
/// dnf.conf starts with an `exclude=` line, to which the agent has to add its packages.
fn imitate_rocky_linux(host: &Host<'_>) {
    host.sh(r#"rm /etc/os-release
           printf '%s\n' 'ID="rocky"' 'ID_LIKE="rhel centos fedora"' >/etc/os-release
           mkdir -p /etc/dnf/vars /etc/rpm
           echo 9 >/etc/dnf/vars/releasever
           echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros
           printf '[main]\nexclude=kubelet\n' >/etc/dnf/dnf.conf"#);
}
