//! `bootstrap` on a bare host, up to its first check.

use joinwright_model::report::Status::Pass;
use joinwright_tests::{Host, KUBERNETES, Ran};

use crate::site::*;

/// It is killed there.
fn bootstrap_until(host: &Host<'_>, step: &str) -> Ran {
    let archive = format!("/lab/share/out/archives/{}.tar.gz", host.name);
    host.run(&format!(
        "JOINWRIGHT_FAIL_AT={step} joinwright-agent bootstrap {archive} || exit $?"
    ))
    .exits(137)
}

#[test]
fn apt_installs_and_holds_the_planned_versions_and_no_etcd_starts() {
    let site = Site::new();
    site.lab.render(&site.file(&[("cp1", 11, SERVER)]));
    serve_images(&site.open(), "kube-apiserver");
    let cp1 = site.lab.boot_bare("cp1", 11);
    cp1.bootstrap("--dry-run")
        .exits(4)
        .says(&format!("install containerd 1.7, kubeadm {KUBERNETES}"));

    let first = bootstrap_until(&cp1, "packages-installed");
    cp1.reboot();
    cp1.sh("mkdir /root/kept; cp -a --parents /etc/systemd/system /var/lib/joinwright /root/kept");
    let file = site.file(&[("cp1", 11, SERVER)]);
    site.lab
        .render(&format!("{}packages: false", &file[..file.find("packages:").unwrap()]));
    bootstrap_until(&cp1, "apply").says("give up the installation");
    assert_eq!(cp1.sh("find /etc/systemd/system /var/lib/joinwright -name '*installing*' -o -name packages.json; systemctl is-enabled etcd || true"), "disabled");
    cp1.sh("cp -a /root/kept/. /; systemctl daemon-reload");
    site.lab.render(&file);
    let second = bootstrap_until(&cp1, "host");
    cp1.reboot();
    assert_eq!(
        cp1.sh("apt-mark showhold | xargs"),
        "containerd etcd-client etcd-server kubeadm kubectl kubelet"
    );
    assert_eq!(
        cp1.sh("set -a; . /etc/joinwright/proxy.env; apt-get upgrade -qqy >/dev/null; kubeadm version -o short"),
        format!("v{KUBERNETES}")
    );
    assert_eq!(
        cp1.sh("find /var/lib/etcd* -name member; systemctl is-enabled etcd || true"),
        "disabled"
    );
    assert_eq!(
        cp1.sh("nft list tables >/dev/null; systemctl show --value -p UnitFileState nftables"),
        "disabled"
    );
    assert_no_secret(
        &site.lab,
        &format!(
            "{first}{second}{}",
            cp1.sh("journalctl; cat /var/lib/joinwright/*.json")
        ),
    );

    let checked = cp1
        .check("--only runtime,network.proxy,drift.files --wait 60s")
        .is_clean();
    checked
        .finds("runtime.pause-image", Pass, &["pause:3.10.1"])
        .finds("network.proxy", Pass, &["excluded"]);
    // Nothing else is in the mirror.
    cp1.run(&format!("kubeadm config images pull --kubernetes-version {KUBERNETES}"))
        .says("Pulled registry.k8s.io/kube-apiserver");
    assert_eq!(
        cp1.bootstrap("--dry-run -o json").json()["changes"],
        serde_json::json!(["join the cluster as control-plane and etcd"])
    );

    cp1.sh(
        r"dpkg -i /lab/repository/deb/kubelet_*.99-*; echo /usr/bin/kubelet >>/var/lib/dpkg/info/kubelet.list
             printf '#!/bin/sh\necho v1.34.99' | install /dev/stdin /usr/bin/kubelet",
    );
    bootstrap_until(&cp1, "host").says(&format!("installed kubelet {KUBERNETES}"));
}

#[test]
fn what_cannot_be_installed_is_named_and_leaves_nothing() {
    let site = Site::new();
    let file = site.file(&[("cp1", 11, SERVER), ("w1", 21, WORKER)]);
    site.lab.render(&file);
    let admin = site.open();
    let w1 = site.lab.boot_bare("w1", 21);
    let fails = |file: &str, cause: &str| {
        site.lab.render(file);
        // apt would go on with the lists of the attempt before.
        w1.sh("rm -rf /var/lib/apt/lists/*");
        assert_no_secret(
            &site.lab,
            &w1.bootstrap("--timeout 60s").exits(1).says(cause).to_string(),
        );
        assert_eq!(
            w1.sh("find /etc/apt/sources.list.d -type f; command -v containerd || true"),
            ""
        );
    };
    fails(
        &file.replace(KUBERNETES, "1.34.2"),
        "no repository offers kubeadm 1.34.2, only 1.34.99-1.1, 1.34.3-1.1",
    );
    assert_eq!(w1.result()["stage"], "packages");
    fails(
        &file.replace("/repository/deb", "/typo"),
        "does not have a Release file",
    );
    let start = file.find("packages:").unwrap();
    let with_key = |key: &str| {
        format!(
            "{}packages: {{repositories: {{deb: '{DEPOT}/repository/deb', key: '{key}'}}}}",
            &file[..start]
        )
    };
    fails(
        &with_key("file:///usr/share/keyrings/debian-archive-keyring.gpg"),
        "is not signed",
    );
    fails(&with_key("file:///none"), "cannot fetch the key file:///none");
    w1.agent("bootstrap /lab/share/out/nodes/cp1")
        .exits(1)
        .says("This host is w1");
    fails(
        &format!("{}packages: false", &file[..start]),
        "kubeadm is not installed",
    );

    site.lab.render(&with_key("file:///lab/repository/key.asc"));
    admin.sh("systemctl stop proxy");
    w1.bootstrap("--timeout 25s")
        .exits(3)
        .says("left), because a repository is out of reach");
    w1.sh("systemd-run -u waiting -E JOINWRIGHT_FAIL_AT=host $(command -v joinwright-agent) bootstrap /lab/share/out/nodes/w1");
    w1.wait_until("journalctl -u waiting | grep 'out of reach'");
    start_proxy(&admin);
    w1.wait_until("systemctl is-failed waiting");
    assert_eq!(w1.sh("apt-mark showhold | xargs"), "containerd kubeadm kubelet");
}

/// Debian's dnf and rpm, on a host that calls itself one of the RHEL family.
#[test]
fn dnf_installs_and_holds_the_planned_versions() {
    let site = Site::new();
    let file = site.file(&[("cp1", 11, SERVER), ("w1", 21, WORKER)]);
    site.lab.render(&file.replace(KUBERNETES, "1.34.2"));
    site.open();
    let w1 = site.lab.boot_bare("w1", 21);
    w1.sh(r#"rm /etc/os-release; printf '%s\n' 'ID="rocky"' 'ID_LIKE="rhel centos fedora"' >/etc/os-release
             mkdir -p /etc/dnf/vars /etc/rpm; echo 9 >/etc/dnf/vars/releasever; echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros
             printf '[main]\nexclude=kubelet\n' >/etc/dnf/dnf.conf"#);
    w1.bootstrap("")
        .exits(1)
        .says("no repository offers kubeadm 1.34.2, only 1.34.99-1.1, 1.34.3-1.1");
    site.lab.render(&file);
    bootstrap_until(&w1, "host");
    let installed = w1.sh(
        "set -a; . /etc/joinwright/proxy.env; dnf -qy upgrade >/dev/null; rpm -q --qf '%{version} ' kubeadm kubelet",
    );
    assert_eq!(installed, format!("{KUBERNETES} {KUBERNETES}"));
    assert_eq!(
        w1.sh("cat /etc/dnf/dnf.conf"),
        "[main]\nexclude=kubelet containerd.io kubeadm"
    );
    w1.check("--only runtime --wait 60s").is_clean();
}
