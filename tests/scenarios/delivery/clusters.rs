//! Bare hosts to a cluster, by each route.

use joinwright_tests::{Host, at_once};

use crate::site::*;

fn nodes(server: &str) -> Vec<(&'static str, u8, &str)> {
    vec![
        ("cp1", 11, server),
        ("cp2", 12, server),
        ("cp3", 13, server),
        ("w1", 21, WORKER),
        ("w2", 22, WORKER),
    ]
}

fn names(admin: &Host<'_>) -> String {
    admin.wait_until("kubectl get nodes -o 'jsonpath={..metadata.name}'")
}

#[test]
fn ansible_forms_grows_and_shrinks_a_cluster() {
    let (site, mut nodes) = (Site::new(), nodes(SERVER));
    site.lab.render(&site.file(&nodes[..4]));
    let admin = site.open();
    serve_images(&admin, "*");
    let hosts: Vec<_> = nodes
        .iter()
        .map(|(name, number, _)| with_ssh(&admin, name, *number))
        .collect();

    // With fewer forks than the founding needs hosts.
    let played = play(&admin, "bootstrap --forks 2 --diff -vvv")
        .exits(0)
        .says("Install flannel");
    assert_eq!(
        (changed(&played), names(&admin).as_str()),
        (vec!["cp1", "cp2", "cp3", "w1"], "cp1 cp2 cp3 w1")
    );
    assert_no_secret(&site.lab, &played.to_string());
    admin.connect_pods(&hosts[..4].iter().collect::<Vec<_>>());
    admin.assert_pods_talk(&hosts[3], &hosts[1]);
    assert_eq!(hosts[3].sh("find / -xdev -name 'ca.key' -o -name 'cp1.tar.gz'"), "");
    for again in ["bootstrap", "bootstrap --check", "check"] {
        let played = play(&admin, again).exits(0);
        assert!(changed(&played).is_empty(), "{played}");
    }

    // A joined node's packages and containerd are left alone, whatever the file says.
    let running = || hosts[3].sh("systemctl show -p MainPID containerd kubelet; dpkg -l containerd kubelet");
    let before = running();
    site.lab.render(
        &site
            .file(&nodes[..4])
            .replace("containerd: 1.7", "containerd: 2")
            .replace("proxy: ", "x-proxy: "),
    );
    play(&admin, "bootstrap --limit w1 -e joinwright_timeout=1s").says("systemctl restart containerd");
    assert_eq!(running(), before);

    site.lab.render(&site.file(&nodes));
    play(&admin, "bootstrap").exits(0);
    assert_eq!(names(&admin), "cp1 cp2 cp3 w1 w2");

    assert_eq!(
        changed(
            &play(&admin, "remove_node -e joinwright_remove=cp1 --check --diff")
                .exits(0)
                .says("* delete the Node cp1")
        ),
        ["cp1"]
    );
    assert_eq!(names(&admin), "cp1 cp2 cp3 w1 w2");
    play(&admin, "remove_node -e joinwright_remove=cp1 --limit cp1").exits(0);
    assert!(changed(&play(&admin, "remove_node -e joinwright_remove=cp1").exits(0)).is_empty());
    hosts[0].sh("test ! -e /etc/kubernetes/kubelet.conf");
    hosts[0].run("pgrep -x etcd").exits(1);
    hosts[4].cut_power();
    play(&admin, "remove_node -e joinwright_remove=w2 -e joinwright_drain=false")
        .exits(0)
        .says("If the host is alive");
    nodes.retain(|(name, ..)| !["cp1", "w2"].contains(name));
    site.lab.render(&site.file(&nodes));
    play(&admin, "bootstrap").exits(0);
    assert_eq!(names(&admin), "cp2 cp3 w1");
    hosts[1].agent("etcd status").says("2 of 2 voters live");

    crate::release::build(&site.lab);
    let running = || hosts[1].sh("systemctl show -p MainPID containerd kubelet etcd; pgrep -x kube-apiserver");
    let before = running();
    hosts[1].sh("dpkg -i /lab/share/dist/joinwright-agent_*; systemctl is-active joinwright-agent; dpkg --purge joinwright-agent");
    assert_eq!(running(), before);
    hosts[1].reboot();
    admin.wait_until("kubectl --server https://10.77.0.12:6443 get --raw /readyz");
}

#[test]
fn cloud_init_forms_grows_and_shrinks_a_cluster() {
    let (site, nodes) = (Site::new(), nodes("roles: control-plane"));
    site.lab
        .render(&(site.file(&nodes[..4]) + "cloudInit: {embedKeys: true}"));
    let admin = site.open();
    serve_images(&admin, "*");
    let hosts: Vec<_> = nodes
        .iter()
        .map(|(name, number, _)| site.lab.boot_bare(name, *number))
        .collect();
    let is_done = |host: &Host<'_>| {
        host.wait_until("test -e /run/cloud-init/result.json");
        host.sh("cloud-init status --wait --long || { tail -n 60 /var/log/cloud-init-output.log; exit 1; }");
    };
    // As Proxmox writes it.
    let as_vendor_data = r"mv vendor-data.mime vendor-data; printf '#cloud-config\nhostname: vm\nmanage_etc_hosts: true\nfqdn: vm.lab\n' >user-data";
    at_once(&hosts[..4], |host| {
        seed(host, if host.name == "w1" { as_vendor_data } else { "true" })
    });
    hosts[..4].iter().for_each(is_done);
    assert_eq!(names(&admin), "cp1 cp2 cp3 w1");
    admin.connect_pods(&hosts[..4].iter().collect::<Vec<_>>());
    admin.assert_pods_talk(&hosts[3], &hosts[1]);
    assert_no_secret(&site.lab, &hosts[0].sh("cat /var/log/cloud-init*.log"));

    for host in [&hosts[1], &hosts[3]] {
        let result = host.result();
        host.sh("echo '{instance-id: other, local-hostname: vm}' >/var/lib/cloud/seed/nocloud/meta-data");
        host.reboot();
        is_done(host);
        assert_eq!((host.sh("hostname"), host.result()), (host.name.clone(), result));
        let checked = host.check("--only identity,drift,cluster.node --wait 120s");
        // Proxmox's user-data has cloud-init rewrite /etc/hosts.
        let warned: &[&str] = if host.name == "w1" {
            &["drift.files", "identity.resolution"]
        } else {
            &[]
        };
        assert_eq!(checked.only(warned).code, Some(0));
    }

    // The new worker waits until the control planes have their new bundles.
    site.lab
        .render(&(site.file(&nodes) + &format!("cloudInit: {{bundleUrl: '{DEPOT}/share/out/publish'}}")));
    seed(&hosts[4], "true");
    hosts[4].wait_until("grep 'w2 is not in this control plane.s bundle' /var/log/cloud-init-output.log");
    at_once(&hosts[..4], Host::apply);
    is_done(&hosts[4]);

    hosts[0].agent("node remove cp3 --yes").exits(0);
    hosts[2].agent("reset --yes").exits(0);
    hosts[2].reboot();
    is_done(&hosts[2]);
    assert_eq!(names(&admin), "cp1 cp2 w1 w2");
}
