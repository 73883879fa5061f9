//! Tests that `apply` can be rolled back, and that it copes with being killed, a full disk and concurrent runs.
//!
//! `apply` installs a node's bundle: the files that `joinwright render` makes for it. A *live value* is a setting of
//! the running system, such as a sysctl. `dump_state` lists every file and live value that `apply` might touch.
//! `lab.boot(name, N)` starts a test host at 10.77.0.N.

use joinwright_tests::Host;

use crate::{CHANGES_FOUND, kill_at_step, two_node_lab};

/// Gives `apply` two of the administrator's files to edit, a symlink to replace (the masked unit), and a live value to
/// preserve.
fn add_administrators_settings(host: &Host<'_>) {
    host.sh(
        "echo net.ipv4.ip_forward=0 | install -m 640 /dev/stdin /etc/sysctl.d/99-zz.conf
         echo '/swap.img none swap sw' >>/etc/fstab
         systemctl mask etcd
         sysctl -w net.ipv4.conf.lo.forwarding=1",
    );
}

#[test]
fn rollback_restores_files_modes_and_live_values() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    add_administrators_settings(&host);
    // containerd gets the wrong cgroup driver, which `apply` fixes.
    host.sh("sed -i /SystemdCgroup/d /etc/containerd/config.toml; systemctl restart containerd");
    let original_state = host.dump_state();
    host.apply();
    let applied_state = host.dump_state();

    // A second apply fixes a live value and a mode that have drifted.
    host.sh("sysctl -w net.ipv4.conf.eth0.forwarding=0; chmod 666 /etc/etcd/etcd.conf");
    let drifted_state = host.dump_state();
    host.apply();
    assert_eq!(host.dump_state(), applied_state);

    // Each rollback undoes one apply.
    host.agent("rollback --dry-run").exits(CHANGES_FOUND);
    host.agent("rollback").exits(0);
    assert_eq!(host.dump_state(), drifted_state);
    host.agent("rollback").exits(0);
    assert_eq!(host.dump_state(), original_state);

    // The running containerd has its old setting again too.
    let check_cgroup_driver = format!("check --bundle {} --only runtime.cgroup-driver", host.bundle());
    host.agent(&check_cgroup_driver)
        .exits(1)
        .prints("uses the cgroupfs cgroup driver, but the kubelet uses systemd");

    // Nothing is left to undo.
    let third_rollback = host.agent("rollback -o json").exits(0).json();
    assert_eq!(third_rollback["changed"], false);
}

#[test]
fn rollback_does_not_silently_lose_a_later_edit() {
    let lab = two_node_lab();
    let host = lab.boot("w1", 21);
    add_administrators_settings(&host);
    host.apply();
    host.sh("echo '10.9.9.9 later' >>/etc/hosts
             echo '/dev/sdb /data ext4' >>/etc/fstab");

    host.agent("rollback")
        .exits(1)
        .prints("/etc/fstab has been changed since");

    // In /etc/hosts, a rollback removes only the block of lines that joinwright added. So the later line survives even
    // `--force`.
    host.agent("rollback --force").exits(0);
    host.sh("grep later /etc/hosts
             if grep joinwright /etc/hosts; then exit 1; fi");
}

/// Returns the number of changes that the agent's `command` would make.
fn count_steps(host: &Host<'_>, command: &str) -> usize {
    let dry_run = host.agent(&format!("{command} --dry-run -o json")).json();
    dry_run["changes"].as_array().unwrap().len()
}

#[test]
fn after_a_kill_at_any_step_the_next_apply_or_rollback_finishes() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    add_administrators_settings(&host);
    let original_state = host.dump_state();
    host.apply();
    let applied_state = host.dump_state();
    host.agent("rollback").exits(0);
    assert_eq!(host.dump_state(), original_state);

    let apply = format!("apply {}", host.bundle());
    let step_count = count_steps(&host, &apply);
    for step in 0..=step_count {
        kill_at_step(&host, &apply, step);

        // At an even step, the killed apply is rolled back directly. At an odd step, a second apply first finishes it,
        // and then a rollback is killed too.
        if step % 2 == 1 {
            host.apply();
            assert_eq!(host.dump_state(), applied_state, "at step {step} of {step_count}");

            let rollback_step = step.min(count_steps(&host, "rollback"));
            kill_at_step(&host, "rollback", rollback_step);
        }

        host.agent("rollback").exits(0);
        assert_eq!(host.dump_state(), original_state, "at step {step} of {step_count}");
    }
}

#[test]
fn a_full_disk_leaves_no_partly_written_file() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    // /etc and the agent's state get small file systems of their own. /root/etc keeps the original files.
    host.sh("cp -a /etc /root/etc
             mount -t tmpfs -o size=16m,mode=755 tmpfs /etc
             cp -a /root/etc/. /etc
             mkdir /var/lib/joinwright
             mount -t tmpfs -o size=1m,mode=755 tmpfs /var/lib/joinwright
             useradd --system etcd");
    let original_state = host.dump_state();
    let apply = format!("apply {}", host.bundle());

    // With no room for the undo log, which records what `rollback` must restore, `apply` changes nothing.
    fill_file_system(&host, "/var/lib/joinwright", 0);
    host.agent(&apply)
        .exits(1)
        .prints("nothing was changed")
        .prints("No space left");
    host.sh("rm /var/lib/joinwright/filler");
    assert_eq!(host.dump_state(), original_state);

    // With room for only some of the files, it stops part way. It can then be rolled back, or finished.
    apply_until_etc_is_full(&host);
    host.agent("rollback").exits(0);
    assert_eq!(host.dump_state(), original_state);

    apply_until_etc_is_full(&host);
    host.agent(&apply).exits(0);
    assert_ne!(host.dump_state(), original_state);
    host.check("--only drift").assert_clean();
}

/// Fills the file system at `folder` with the file `filler`, and leaves `free_kib` KiB free.
fn fill_file_system(host: &Host<'_>, folder: &str, free_kib: u32) {
    // cat fails once the file system is full, and truncate then shortens the file.
    host.sh(&format!(
        "cat /dev/zero >{folder}/filler 2>/dev/null || truncate -s -{free_kib}K {folder}/filler"
    ));
}

/// Makes `apply` run out of space in /etc, and frees the space again.
///
/// Asserts that no temporary file is left, and that each of the bundle's files is absent, wholly new or wholly old.
fn apply_until_etc_is_full(host: &Host<'_>) {
    let bundle = host.bundle();
    fill_file_system(host, "/etc", 40);

    host.agent(&format!("apply {bundle}"))
        .exits(1)
        .prints("stopped part way")
        .prints("No space left");

    // /root/etc has the old files. /etc/hosts is left out, because the bundle has only the lines to add to it.
    host.sh(&format!(
        r#"rm /etc/filler
           test -z "$(find /etc -name '*joinwright-new')"
           cd {bundle}/files
           for file in $(find etc -type f ! -name hosts); do
             test ! -e /$file || cmp -s $file /$file || cmp /root/$file /$file
           done"#
    ));
}

#[test]
fn concurrent_applies_run_one_after_another() {
    let lab = two_node_lab();
    let host = lab.boot("cp1", 11);
    let original_state = host.dump_state();

    let output = host.sh(&format!(
        "for run in 1 2 3 4; do joinwright-agent apply {} & done; wait",
        host.bundle()
    ));

    // The first run makes all the changes, so one rollback undoes them.
    assert_eq!(output.matches("Made ").count(), 1, "{output}");
    assert_eq!(output.matches("No change").count(), 3, "{output}");
    host.agent("rollback").exits(0);
    assert_eq!(host.dump_state(), original_state);
}
