use joinwright_tests::Host;

use crate::lab;

/// So that `apply` has someone else's files to edit, a link to replace, and a live value to preserve.
fn untidy(host: &Host<'_>) {
    host.sh(
        "echo net.ipv4.ip_forward=0 | install -m 640 /dev/stdin /etc/sysctl.d/99-zz.conf
             echo '/swap.img none swap sw' >>/etc/fstab
             systemctl mask etcd
             sysctl -w net.ipv4.conf.lo.forwarding=1",
    );
}

#[test]
fn rollback_restores_files_modes_and_live_values() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    untidy(&host);
    host.sh("sed -i /SystemdCgroup/d /etc/containerd/config.toml; systemctl restart containerd");
    let original = host.state();
    host.apply();
    let applied = host.state();
    host.sh("sysctl -w net.ipv4.conf.eth0.forwarding=0; chmod 666 /etc/etcd/etcd.conf");
    let disturbed = host.state();
    host.apply();
    assert_eq!(host.state(), applied);

    host.agent("rollback --dry-run").exits(4);
    host.agent("rollback").exits(0);
    assert_eq!(host.state(), disturbed);
    host.agent("rollback").exits(0);
    assert_eq!(host.state(), original);
    host.agent(&format!(
        "check --bundle {} --only runtime.cgroup-driver",
        host.bundle()
    ))
    .exits(1)
    .says("uses the cgroupfs cgroup driver, and");
    assert_eq!(host.agent("rollback -o json").exits(0).json()["changed"], false);
}

#[test]
fn rollback_loses_no_later_edit() {
    let lab = lab();
    let host = lab.boot("w1", 21);
    untidy(&host);
    host.apply();
    host.sh("echo '10.9.9.9 later' >>/etc/hosts; echo '/dev/sdb /data ext4' >>/etc/fstab");
    host.agent("rollback")
        .exits(1)
        .says("/etc/fstab has been changed since");
    host.agent("rollback --force").exits(0);
    host.sh("grep later /etc/hosts; if grep joinwright /etc/hosts; then exit 1; fi");
}

#[test]
fn killed_at_any_step_the_next_run_finishes_the_job() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    untidy(&host);
    let original = host.state();
    let steps_of = |command: &str| {
        host.agent(&format!("{command} -o json")).json()["changes"]
            .as_array()
            .unwrap()
            .len()
    };
    host.apply();
    let applied = host.state();
    let killed = |step: usize, command: &str| {
        host.run(&format!(
            "JOINWRIGHT_FAIL_AT={step} joinwright-agent {command} || echo $?"
        ))
        .stdout
        .ends_with("137\n")
    };
    let rolls_back = |step| {
        host.agent("rollback").exits(0);
        assert_eq!(host.state(), original, "at step {step}");
    };
    rolls_back(0);
    let steps = steps_of(&format!("apply {} --dry-run", host.bundle()));
    for step in 0..=steps {
        assert!(
            killed(step, &format!("apply {}", host.bundle())),
            "step {step} of {steps}"
        );
        // Even steps go back at once. Odd ones go forward, and then back through a rollback that is killed too.
        if step % 2 == 1 {
            host.apply();
            assert_eq!(host.state(), applied, "at step {step}");
            assert!(
                killed(step.min(steps_of("rollback --dry-run")), "rollback"),
                "step {step} of {steps}"
            );
        }
        rolls_back(step);
    }
}

#[test]
fn a_full_disk_leaves_no_torn_file() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    host.sh(
        "cp -a /etc /root/etc; mount -t tmpfs -o size=16m,mode=755 tmpfs /etc; cp -a /root/etc/. /etc
             mkdir /var/lib/joinwright; mount -t tmpfs -o size=1m,mode=755 tmpfs /var/lib/joinwright
             useradd --system etcd",
    );
    let original = host.state();
    let fill = |folder: &str, spare_kib: u32| {
        host.sh(&format!(
            "cat /dev/zero >{folder}/filler 2>/dev/null || truncate -s -{spare_kib}K {folder}/filler"
        ))
    };
    let apply = format!("apply {}", host.bundle());

    fill("/var/lib/joinwright", 0);
    host.agent(&apply)
        .exits(1)
        .says("nothing was changed")
        .says("No space left");
    host.sh("rm /var/lib/joinwright/filler");
    assert_eq!(host.state(), original);

    for then in ["rollback", &apply] {
        fill("/etc", 40);
        host.agent(&apply)
            .exits(1)
            .says("stopped part way")
            .says("No space left");
        host.sh(&format!(
            "rm /etc/filler; test -z \"$(find /etc -name '*joinwright-new')\"; cd {}/files
             for file in $(find etc -type f ! -name hosts); do
               test ! -e /$file || cmp -s $file /$file || cmp /root/$file /$file
             done",
            host.bundle()
        ));
        host.agent(then).exits(0);
        assert_eq!(host.state() == original, then == "rollback");
    }
    host.check("--only drift").is_clean();
}

#[test]
fn runs_at_once_take_turns() {
    let lab = lab();
    let host = lab.boot("cp1", 11);
    let original = host.state();
    let results = host.sh(&format!(
        "for run in 1 2 3 4; do joinwright-agent apply {} & done; wait",
        host.bundle()
    ));
    assert_eq!(
        (results.matches("Made ").count(), results.matches("No change").count()),
        (1, 3),
        "{results}"
    );
    host.agent("rollback").exits(0);
    assert_eq!(host.state(), original);
}
