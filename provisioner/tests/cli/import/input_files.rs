//! Tests which files `import` reads, skips or refuses.
//!
//! The samples are in `tests/imports`. A *finding* is a problem that `import` reports.

use serde_json::Value;

use super::{import, project_with_samples};
use crate::project::{BAD_INPUT, Project, SUCCESS};

#[test]
fn file_names_order_line_endings_and_json_do_not_change_the_result() {
    let project = project_with_samples();
    let expected = import(&project, "kubeadm", SUCCESS).file;

    // The names say nothing about the content: `a` is YAML with CRLF line endings, and `b.ini` is JSON.
    project.write("a", project.read("kubeadm/kubeadm.yaml").replace('\n', "\r\n"));
    let nodes: Value = serde_yaml::from_str(&project.read("kubeadm/nodes.yaml")).unwrap();
    project.write("b.ini", nodes.to_string());
    assert_eq!(import(&project, "b.ini a", SUCCESS).file, expected);
}

#[test]
fn unusable_input_is_refused_without_running_scripts_or_following_links() {
    let project = Project::new("just text");
    // Ansible would run a dynamic inventory. This one would create the file `ran`.
    project.write("dynamic/inventory", "#!/bin/sh\ntouch ran\n[kube_node]\nw1");
    std::os::unix::fs::symlink(".", project.path("dynamic/loop")).unwrap();
    std::os::unix::fs::symlink("/etc/hosts", project.path("dynamic/hosts")).unwrap();

    for (path, message) in [
        ("cluster.yaml", "no file is of a kind"),
        ("dynamic", "no file is of a kind"),
        ("none", "cannot read none"),
        ("/dev/zero", "limit"),
    ] {
        let (_, stderr) = project.run(&format!("import {path}"), BAD_INPUT);
        assert!(stderr.contains(message), "{path}");
    }
    assert!(!project.path("ran").exists());
}

#[test]
fn an_empty_or_binary_file_is_refused_alone_and_skipped_among_others() {
    let project = project_with_samples();
    // The second file is the start of a gzip archive.
    for (bytes, message) in [
        (&b""[..], "saved: it is empty"),
        (b"\x1f\x8b\x08\0", "saved: it is not text"),
    ] {
        project.write("saved", bytes);
        project.assert_refused("import saved", BAD_INPUT, message);
        import(&project, "saved kubeadm", SUCCESS).assert_finding("import.passed-over", &["warn", message]);
    }
}

#[test]
fn a_list_of_nodes_may_be_larger_than_other_files() {
    let project = project_with_samples();
    let expected = import(&project, "kubeadm", SUCCESS).file;

    // This is 17 MiB of comments. The limit for other files is 16 MiB.
    let padding = vec!["x".repeat(17 << 10); 1 << 10].join("\n# ");
    let nodes = project.read("kubeadm/nodes.yaml");
    project.write("kubeadm/nodes.yaml", format!("# {padding}\n{nodes}"));
    assert_eq!(import(&project, "kubeadm", SUCCESS).file, expected);
}
