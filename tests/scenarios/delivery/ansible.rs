//! The collection, over real SSH, short of a cluster.

use serde_json::json;

use crate::site::*;

#[test]
fn a_dry_run_changes_nothing_and_a_failure_is_readable() {
    let site = Site::new();
    let through = "roles: worker, ssh: {host: localhost, jumpHost: 'ops@10.77.0.21:2222'}";
    let file = site.file(&[("cp1", 11, SERVER), ("w1", 21, through), ("no", 22, WORKER)]);
    site.lab.render(&file);
    let admin = site.open();
    let groups = admin
        .run("LC_ALL=C.UTF-8 ansible-inventory -i /lab/share/out/inventory.yaml --list")
        .exits(0)
        .json();
    let hosts = ["kube_control_plane", "etcd", "kube_node"].map(|group| &groups[group]["hosts"]);
    assert_eq!(json!(hosts), json!([["cp1"], ["cp1"], ["no", "w1"]]));
    let (cp1, w1) = (with_ssh(&admin, "cp1", 11), with_ssh(&admin, "w1", 21));
    admin.sh("echo IdentityFile /root/key >/root/.ssh/config; cd /root/.ssh; grep 0.21 known_hosts | sed s/10.77.0.21/localhost/ >k; cat k >>known_hosts");
    // The hosts need none.
    w1.sh("rm /usr/bin/python3*");

    let state = || {
        [&cp1, &w1].map(|host| {
            host.state() + &host.sh("find /usr/local /run /home -mindepth 1 -path '*joinwright*' -o -name bundle")
        })
    };
    let before = state();
    let played = play(&admin, "bootstrap --check --diff --limit cp1,w1 -vvv")
        .exits(0)
        .says("+ETCD_NAME=")
        .says("* install containerd");
    assert_eq!(changed(&played), ["cp1", "w1"]);
    assert_no_secret(&site.lab, &played.to_string());
    let played = play(
        &admin,
        "check --limit w1 -e joinwright_check_only=runtime.kubernetes -e joinwright_check_wait=0",
    )
    .exits(2);
    assert!(changed(&played.says("\nFAIL runtime.kubernetes: kubeadm is not installed")).is_empty());
    assert_eq!(state(), before);
    play(
        &admin,
        "bootstrap --limit w1 -e joinwright_bundle=/lab/share/out/archives/cp1.tar.gz",
    )
    .exits(2)
    .says("This host is w1");

    site.lab.render(&file.replace("/share/agent", "/share/cluster.yaml"));
    play(&admin, "bootstrap --limit w1")
        .exits(2)
        .says("does not have the SHA-256");
    site.lab
        .render(&format!("{}packages: false", &file[..file.find("packages:").unwrap()]));
    let played = play(&admin, "bootstrap --limit w1 -vvv")
        .exits(2)
        .says("\nFAIL runtime.kubernetes")
        .says("> Install the package");
    assert_no_secret(&site.lab, &format!("{played}{}", w1.sh("journalctl")));
    assert_eq!(w1.sh("cmp /usr/local/bin/joinwright-agent /lab/share/agent; hostname; find /run /usr/local /home -name '*joinwright-ansible*' -o -name 'bundle*'"), "w1");
    assert_eq!(state()[0], before[0]);
}
