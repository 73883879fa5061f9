//! Real cloud-init, short of a cluster.

use crate::site::*;

#[test]
fn a_failure_shows_in_the_status_and_the_next_boot_tries_again() {
    let site = Site::new();
    let own = format!(
        "cloudInit:
  bundleUrl: {DEPOT}/share/published
  config:
    ssh_pwauth: no
    users: [{{name: ops, lock_passwd: true}}]
    write_files: [{{path: /etc/mine, permissions: 0640, content: \"no: {{{{ x }}}}\\n\"}}]
"
    );
    let file = site.file(&[("cp1", 11, SERVER), ("w1.example", 21, WORKER)]);
    site.lab.render(&format!(
        "{}packages: false\n{own}",
        &file[..file.find("packages:").unwrap()]
    ));
    site.lab
        .run(
            "sh",
            &["-ec", "cp -r out/publish published; echo other | tee published/*/*"],
        )
        .exits(0);
    site.open();
    let w1 = site.lab.boot_bare("w1.example", 21);
    seed(&w1, "true");
    let fails = |cause: &str| {
        w1.run("cloud-init status --wait --long").exits(1).says("joinwright");
        let log = w1.run("cat /var/log/cloud-init*.log").says(cause);
        assert_no_secret(&site.lab, &log.stdout);
    };
    fails(".tar.gz does not have the SHA-256");
    assert_eq!(
        w1.sh("hostname; id -un ops; stat -c %a /etc/mine; cat /etc/mine"),
        "w1.example\nops\n640\nno: {{ x }}"
    );

    site.lab
        .run("cp", &["-r", "out/publish/w1.example", "published/"])
        .exits(0);
    w1.reboot();
    fails("kubeadm is not installed");
    assert_eq!(w1.sh("cmp /usr/local/bin/joinwright-agent /lab/share/agent; find /run /usr/local -name '*joinwright-??????' -o -name 'bundle*'"), "");

    // As when Proxmox makes a new seed, with the VM's name.
    w1.sh("cd /var/lib/cloud/seed/nocloud; mv vendor-data.mime vendor-data; rm -r /var/lib/cloud/scripts/per-boot/* /var/lib/joinwright/result.json
           echo '{instance-id: other, local-hostname: vm}' >meta-data
           printf '#cloud-config\nhostname: vm\nwrite_files: [{path: /etc/theirs}]\n' >user-data");
    w1.reboot();
    fails("kubeadm is not installed");
    assert_eq!(w1.result()["changes"].to_string(), "[]");
    assert_eq!(
        w1.sh("cloud-init schema --system >&2; hostname; cat /etc/hostname"),
        "w1.example\nw1.example"
    );

    w1.agent("reset --yes --node cp1")
        .exits(1)
        .says("this host is w1.example, not cp1");
    w1.agent("reset --yes --node w1.example")
        .exits(0)
        .says("keep cloud-init from joining");
    w1.reboot();
    w1.sh("cloud-init status --wait; test ! -e /var/lib/joinwright/result.json");
}
