//! Tests that clones of one template join a pool from one seed, with addresses from dnsmasq and their firewalls on.
//! Also tests a pool's host under Ansible.

use std::collections::BTreeSet;

use joinwright_tests::{Host, MACHINE_DEPENDENT_CHECKS, flannel_stand_in, in_parallel};

use crate::site::*;

const TEMPLATE_MACHINE_ID: &str = "0123456789abcdef0123456789abcdef";
const SEED: &str = "out/cloud-init/pool-web";

/// Renders and returns a cluster file with the control plane cp1 and the pool `web`.
fn render_with_pool(site: &Site) -> String {
    site.lab.write("flannel.yaml", flannel_stand_in());
    let file = site
        .cluster_file(&[("cp1", 11, "roles: control-plane")])
        .replace("cni: flannel", "cni: {name: flannel, manifest: flannel.yaml}")
        + "pools: [{name: web, subnet: 10.77.0.0/24, maxNodes: 3}]";
    site.lab.render(&file);
    file
}

#[test]
fn three_clones_join_from_one_seed_and_a_fourth_takes_over_an_address() {
    let site = Site::new();
    render_with_pool(&site);
    let workstation = site.boot_workstation();
    workstation.start_registry("*");
    start_dnsmasq(&workstation);
    let cp1 = site.lab.boot("cp1", 11);
    cp1.enable_firewall("nftables");
    cp1.import_images();
    cp1.bootstrap("").exits(0);

    // The numbers only choose the MAC addresses.
    let clones = [("a", 31), ("b", 32), ("c", 33)]
        .map(|(name, number)| clone_template(&site, name, number, TEMPLATE_MACHINE_ID, "mac"));
    in_parallel(&clones, |host| {
        host.reboot();
        wait_for_cloud_init(host);
    });
    let names = clones.each_ref().map(|host| host.sh("hostname"));
    assert_pool_works(&workstation, &clones.each_ref());
    assert_no_secret(&site.lab, &clones[0].sh("cat /var/log/cloud-init*.log"));

    // A reboot keeps the name, and does not enrol the host again.
    let first_result = clones[0].bootstrap_result();
    clones[0].reboot();
    wait_for_cloud_init(&clones[0]);
    assert_eq!(clones[0].sh("hostname"), names[0]);
    assert_eq!(clones[0].bootstrap_result(), first_result);

    the_seed_enrols_a_removed_host_again_and_keeps_its_newer_bundle(&site, &workstation, &cp1, &clones[1]);

    // One host is destroyed, and the pool is full. Its successor gets its address, its place, and a name of its own.
    let old_address = dhcp_address(&clones[2]);
    let successor = clone_template(&site, "d", 34, TEMPLATE_MACHINE_ID, "mac");
    clones[2].wipe();
    release(&workstation, &old_address);
    successor.reboot();
    wait_for_cloud_init(&successor);
    assert_eq!(dhcp_address(&successor), old_address);
    assert_ne!(successor.sh("hostname"), names[2]);
    assert_pool_works(&workstation, &[&clones[0], &clones[1], &successor]);

    a_machine_id_that_the_address_depends_on_is_named_and_kept(&site, &workstation, &cp1, &successor);
}

fn the_seed_enrols_a_removed_host_again_and_keeps_its_newer_bundle(
    site: &Site,
    workstation: &Host<'_>,
    cp1: &Host<'_>,
    host: &Host<'_>,
) {
    let old_file = std::fs::read_to_string(site.lab.share().join("cluster.yaml")).unwrap();
    site.lab
        .render(&old_file.replace("maxNodes: 3", "maxNodes: 3, labels: {edition: second}"));
    host.agent("converge /lab/share/out/archives/pool-web.tar.gz").exits(0);

    // With another product UUID, as on a clone, the script does not take the stored result for its own.
    let script = "/var/lib/cloud/scripts/per-boot/joinwright";
    host.sh("echo pool-web another-uuid >/var/lib/joinwright/cloud-init-done");
    host.run(script).exits(0).prints("the installed bundle is newer");

    let name = host.sh("hostname");
    cp1.agent(&format!("node remove {name} --yes --no-drain")).exits(0);
    host.run(script).exits(0).prints("To enrol it again, run");

    // The installed agent differs from the seed's, as after an upgrade. The lab's own agent is left out of PATH.
    let agent = "/usr/local/bin/joinwright-agent";
    host.sh(&format!(
        "cp -p {agent} /root/new; echo >>/root/new; mv /root/new {agent}"
    ));
    let agent_before = host.sh(&format!("sha256sum {agent}"));
    host.run(&format!("PATH=/usr/bin:/usr/sbin {script} --again"))
        .exits(0)
        .prints(&format!("enrolled in the pool web as {name}"));
    assert_eq!(host.sh(&format!("sha256sum {agent}")), agent_before);
    assert_eq!(
        workstation.sh("kubectl get nodes -l edition=second -o name"),
        format!("node/{name}")
    );
}

/// Starts dnsmasq with exactly three addresses to hand out.
fn start_dnsmasq(workstation: &Host<'_>) {
    workstation.sh("folder=/lab/programs/dnsmasq
         systemd-run -q -u dnsmasq --collect -E LD_LIBRARY_PATH=$(echo $folder/usr/lib/*-linux-gnu) \
           $folder/usr/sbin/dnsmasq --no-daemon --port=0 --interface=eth0 --dhcp-authoritative --no-ping \
           --dhcp-leasefile=/root/leases --dhcp-range=10.77.0.101,10.77.0.103,1h --dhcp-option=3,10.77.0.254");
    workstation.wait_until("ss -Hlun sport = 67 | grep .");
}

/// Ends the DHCP lease of an address.
fn release(workstation: &Host<'_>, address: &str) {
    workstation.sh(&format!("systemctl stop dnsmasq; sed -i '/ {address} /d' /root/leases"));
    start_dnsmasq(workstation);
}

fn dhcp_address(host: &Host<'_>) -> String {
    host.sh(r"ip -4 address show dev eth0 dynamic | grep -oP 'inet \K[0-9.]+'")
}

/// Makes a bare host as a template would be, and powers it off: it has a fixed machine-id, a firewall, DHCP with this
/// kind of client id, and the pool's seed.
fn clone_template<'a>(site: &'a Site, name: &str, number: u8, machine_id: &str, client_id: &str) -> Host<'a> {
    let host = site.lab.boot_bare(name, number);
    host.sh(&format!(
        r"echo 'deb [trusted=yes] file:/lab/repository/deb ./' >/root/sources.list
          apt() {{ apt-get -qq -o Dir::Etc::sourcelist=/root/sources.list $*; }}
          apt update; apt install -y --no-install-recommends nftables >/dev/null
          echo {machine_id} >/etc/machine-id
          printf '[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n[DHCPv4]\nClientIdentifier={client_id}\n' \
            >/etc/systemd/network/eth0.network
          systemctl enable systemd-networkd
          mkdir -p /var/lib/cloud/seed/nocloud
          cp /lab/share/{SEED}/*-data /var/lib/cloud/seed/nocloud
          cloud-init schema -c /lab/share/{SEED}/user-data
          rm /etc/cloud/cloud-init.disabled"
    ));
    host.enable_firewall("nftables");
    host.use_dhcp();
    host.cut_power();
    host
}

/// Asserts that exactly these hosts are the pool's Nodes, that each has its own ids, and that their pods reach each other.
fn assert_pool_works(workstation: &Host<'_>, hosts: &[&Host<'_>]) {
    let describe = |host: &&Host<'_>| {
        format!(
            "{} {}",
            host.sh("echo $(hostname) $(</etc/machine-id)"),
            dhcp_address(host)
        )
    };
    let expected: BTreeSet<_> = hosts.iter().map(describe).collect();
    let columns = r#"{.metadata.name} {.status.nodeInfo.machineID} {.status.addresses[0].address}{"\n"}"#;
    let nodes = workstation.sh(&format!(
        "kubectl get nodes -l node-role.kubernetes.io/worker -o 'jsonpath={{range .items[*]}}{columns}{{end}}'"
    ));
    assert_eq!(nodes.lines().map(str::to_owned).collect::<BTreeSet<_>>(), expected);
    // Three names, three machine-ids and three addresses.
    assert_eq!(nodes.split_whitespace().collect::<BTreeSet<_>>().len(), 9, "{nodes}");

    let [first, last] = [hosts[0], hosts[2]].map(|host| host.lab.host(&host.sh("hostname"), host.number));
    workstation.assert_pods_talk(&first, &last);
    for host in hosts {
        host.sh("nft list chain inet filter input | grep 'policy drop'");
        host.check_when_settled()
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();
    }
}

/// By default, systemd-networkd derives its DHCP client id from the machine-id.
fn a_machine_id_that_the_address_depends_on_is_named_and_kept(
    site: &Site,
    workstation: &Host<'_>,
    cp1: &Host<'_>,
    leaving: &Host<'_>,
) {
    let address = dhcp_address(leaving);
    leaving.agent("reset --yes").exits(0);
    leaving.reboot();
    wait_for_cloud_init(leaving);
    leaving.sh("test ! -e /etc/kubernetes/kubelet.conf");
    // A clone of that host has another product UUID than the one that `reset` has noted, and so enrols.
    leaving.sh("echo pool-web another-uuid >/var/lib/joinwright/cloud-init-done");
    leaving.reboot();
    wait_for_cloud_init(leaving);
    leaving.agent("reset --yes").exits(0).prints("delete the Node web-");
    leaving.wipe();
    release(workstation, &address);

    let shared_id = cp1.sh("cat /etc/machine-id");
    let host = clone_template(site, "e", 35, &shared_id, "duid");
    host.reboot();
    host.run("cloud-init status --wait").exits(1);
    host.run("cat /var/log/cloud-init-output.log")
        .prints("the host at 10.77.0.11 has the same machine-id")
        .prints("systemd-networkd derives its DHCP client id from the machine-id");
    assert_eq!(host.sh("cat /etc/machine-id"), shared_id);
}

#[test]
fn ansible_joins_converges_and_removes_a_host_of_a_second_inventory() {
    let site = Site::new();
    let file = render_with_pool(&site);
    let workstation = site.boot_workstation();
    workstation.start_registry("*");
    boot_with_ssh(&workstation, "cp1", 11);
    let host = boot_with_ssh(&workstation, "a", 31);
    site.lab.write(
        "pool.ini",
        "[joinwright]
         a ansible_host=10.77.0.31 ansible_user=ops ansible_port=2222 ansible_ssh_private_key_file=/root/key \
           joinwright_bundle=/lab/share/out/archives/pool-web.tar.gz",
    );
    let run = |playbook: &str| run_playbook(&workstation, &format!("{playbook} -i /lab/share/pool.ini")).exits(0);

    run("bootstrap");
    let name = host.sh("hostname");

    site.lab
        .render(&file.replace("name: web,", "name: web, labels: {edition: second},"));
    run("converge");
    let list_labelled = "kubectl get nodes -l edition=second -o name";
    assert_eq!(workstation.sh(list_labelled), format!("node/{name}"));

    run(&format!("remove_node -e joinwright_remove={name}"));
    assert_eq!(workstation.sh(list_labelled), "");
}
