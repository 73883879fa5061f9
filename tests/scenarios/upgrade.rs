//! A cluster that the last release set up takes this one's agent, and then its bundles.

use std::process::Command;

use joinwright_model::report::Status::Pass;
use joinwright_tests::{Host, Lab, MACHINE, Writer, at_once, cluster_file, repository};

const LAST_RELEASE: &str = "04044a3";

/// Builds its programs from the repository's history, once, and puts them in /lab/share/released.
fn build_last_release(lab: &Lab) {
    let script = format!(
        "folder=\"$JOINWRIGHT_CACHE/releases/{LAST_RELEASE}\"
         if [ ! -d \"$folder\" ]; then mkdir -p \"$folder.new\"; git archive {LAST_RELEASE} | tar -xC \"$folder.new\"; mv \"$folder.new\" \"$folder\"; fi
         cd \"$folder\"; cargo build --locked --workspace --bins --target-dir target
         mkdir \"$1\"; cp target/debug/joinwright target/debug/joinwright-agent \"$1\""
    );
    let mut build = Command::new("sh");
    build
        .args(["-ec", &script, "-"])
        .arg(lab.share().join("released"))
        .current_dir(repository());
    assert!(build.status().unwrap().success());
}

/// The processes of everything but the agent.
fn running(host: &Host<'_>) -> String {
    host.sh("ps -eo pid,comm | grep -E ' (kube.*|etcd|containerd|pause)$'")
}

fn a_cluster_is_upgraded(server: &str) {
    let nodes = [
        ("cp1", 11, server),
        ("cp2", 12, server),
        ("cp3", 13, server),
        ("w1", 21, "roles: worker"),
    ];
    let lab = Lab::default();
    build_last_release(&lab);
    lab.write("cluster.yaml", cluster_file(&nodes));
    lab.run(lab.share().join("released/joinwright"), &["render", "cluster.yaml"])
        .exits(0);
    let admin = lab.balancer(&[11, 12, 13]);
    let hosts = nodes.map(|(name, number, _)| lab.boot(name, number));
    let [cp1, cp2, _, w1] = &hosts;
    w1.turn_on("nftables");
    cp2.turn_on("firewalld");
    at_once(&hosts, |host| {
        host.import_images();
        host.sh(&format!(
            "/lab/share/released/joinwright-agent bootstrap {}",
            host.bundle()
        ));
    });
    admin.connect_pods(&hosts.each_ref());
    admin.assert_pods_talk(w1, cp2);
    let secrets = || {
        lab.run("sh", &["-c", "find secrets -type f | sort | xargs sha256sum"])
            .exits(0)
            .stdout
    };
    let objects = || admin.sh("kubectl get nodes,namespaces -o 'jsonpath={..metadata.uid}'");
    let before = (hosts.each_ref().map(running), secrets(), objects());
    let writer = Writer::start(cp1, &[11, 12, 13]);

    let status = admin
        .run("joinwright status /lab/share/cluster.yaml --fresh --node cp1 -o json")
        .exits(3)
        .json();
    assert_eq!(
        status["nodes"][0]["status"], "stale",
        "an old agent cannot be asked for a fresh report"
    );

    // One at a time, so that each new agent meets old ones.
    for host in &hosts {
        host.bootstrap("").exits(0);
        host.sh("cmp /proc/$(systemctl show --value -p MainPID joinwright-agent)/exe /lab/share/bin/joinwright-agent");
    }
    hosts
        .iter()
        .for_each(|host| drop(host.check_when_settled().allowing(MACHINE).is_clean()));

    // The installed bundles do not record this setting, so the hosts have to look it up.
    lab.run("sh", &["-ec", "mkdir edit; cp -r secrets cluster.lock edit"])
        .exits(0);
    lab.write(
        "edit/cluster.yaml",
        cluster_file(&nodes).replace("{evictionHard", "{cpuManagerPolicy: static, evictionHard"),
    );
    lab.joinwright(&["render", "edit/cluster.yaml"]).exits(0);
    w1.agent("apply /lab/share/edit/out/nodes/w1")
        .exits(1)
        .says("cpuManagerPolicy cannot change from none to static");

    let rendered = lab.joinwright(&["render", "cluster.yaml"]).exits(0);
    assert!(!rendered.stderr.contains("will refuse"), "{rendered}");
    lab.run("test", &["!", "-e", "out/cloud-init/cp1"]).exits(0);
    for host in &hosts {
        host.bootstrap("").exits(0);
        host.sh("test ! -e /etc/joinwright/bootstrap-token");
    }
    for host in &hosts {
        // kubeadm's stored settings may lack `dns.disabled` until they are uploaded.
        host.check_when_settled()
            .allowing(MACHINE)
            .allowing(&["drift.settings"])
            .is_clean();
        assert_eq!(host.bootstrap("-o json").exits(0).json()["changed"], false);
    }
    cp1.sh("systemctl start joinwright-etcd-snapshot.service; ls /var/lib/joinwright/snapshots/*.db");
    cp1.check("--only etcd.snapshots").finds("etcd.snapshots", Pass, &[]);

    writer.assert_nothing_is_lost();
    assert_eq!((hosts.each_ref().map(running), secrets(), objects()), before);
    admin.assert_pods_talk(w1, cp2);
}

#[test]
fn nothing_is_restarted_or_lost() {
    a_cluster_is_upgraded("roles: [control-plane, etcd]");
    a_cluster_is_upgraded("roles: control-plane");
}
