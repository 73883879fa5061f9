//! Follows docs/getting-started.md from bare hosts to a changed cluster, and compares each output with the page.

use joinwright_tests::{Host, Lab, in_parallel};

use crate::manual::{Page, boot_workstation, with_lab_settings};

const NODES: [(&str, u8); 3] = [("cp1", 11), ("w1", 21), ("w2", 22)];
const IN_FOLDER: &str = "cd ~/my-cluster";

/// Returns the page with the lab's addresses, and with an image that the lab's registry has.
fn read_page() -> Page {
    let text = include_str!("../../../docs/getting-started.md")
        .replace("10.0.0.0/24", "10.77.0.0/25")
        .replace("10.0.0.", "10.77.0.")
        .replace("10.0.9.5", "10.77.0.200")
        .replace("--image=nginx", "--image=registry.k8s.io/pause:3.10.1");
    Page(text)
}

fn boot_with_ssh<'a>(workstation: &Host<'a>, name: &str, number: u8) -> Host<'a> {
    let host = workstation.lab.boot_bare(name, number);
    let public_key = workstation.sh("cat ~/.ssh/id_ed25519.pub");
    host.sh(&format!(
        "echo {public_key} | install -D -m 600 /dev/stdin ~/.ssh/authorized_keys"
    ));
    workstation.wait_until(&format!("ssh-keyscan {} >>~/.ssh/known_hosts", host.address()));
    host
}

fn write_cluster_file(workstation: &Host<'_>, text: &str) {
    workstation.lab.write("edited.yaml", with_lab_settings(text));
    workstation.sh("cp /lab/share/edited.yaml ~/my-cluster/cluster.yaml");
}

#[test]
fn the_pages_commands_print_what_it_shows() {
    let page = read_page();
    let lab = Lab::default();
    let workstation = boot_workstation(&lab);
    workstation.sh("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519");
    let hosts = NODES.map(|(name, number)| boot_with_ssh(&workstation, name, number));

    // The part `release` tests the commands that compile the programs.
    lab.build_packages();
    workstation.sh(&format!(
        "cd $(mktemp -d); mkdir target; ln -s /lab/share/dist target/\n{}",
        page.block_with("dpkg -i")
    ));

    page.example("mkdir").run(&workstation, "");
    page.example("joinwright init").run(&workstation, IN_FOLDER);
    let cluster_file = page.block_with("apiVersion:");
    write_cluster_file(&workstation, &cluster_file);
    page.example("joinwright validate").run(&workstation, IN_FOLDER);
    page.example("joinwright render").run(&workstation, IN_FOLDER);

    workstation.sh(&format!("{IN_FOLDER}\n{}", page.block_with("scp out/archives/cp1")));
    let commands = page.block_with("sudo joinwright-agent bootstrap");
    in_parallel(&hosts, |host| {
        let name = &host.name;
        let command = commands.lines().find(|line| line.ends_with(&format!("# on {name}")));
        host.run(&format!("cd\n{}", command.unwrap()))
            .exits(0)
            .prints(&format!("{name} has joined."));
    });
    page.example("joinwright verify").run(&workstation, IN_FOLDER);
    page.example("joinwright status").run(&workstation, IN_FOLDER);

    let with_kubeconfig = format!("{IN_FOLDER}\n{}", page.block_with("export KUBECONFIG"));
    page.example("kubectl create").run(&workstation, &with_kubeconfig);
    page.example("kubectl rollout").run(&workstation, &with_kubeconfig);

    change_a_label(
        &page.starting_at("## Change something later"),
        &cluster_file,
        &workstation,
        &hosts[1],
    );
    let labelled = workstation.sh(&format!("{with_kubeconfig}\nkubectl get nodes -l disk=ssd -o name"));
    assert_eq!(labelled, "node/w1");
}

fn change_a_label(section: &Page, cluster_file: &str, workstation: &Host<'_>, w1: &Host<'_>) {
    let old_line = cluster_file.lines().find(|line| line.contains("name: w1")).unwrap();
    let new_line = section.block_with("name: w1");
    write_cluster_file(workstation, &cluster_file.replace(old_line.trim(), new_line.trim()));

    let changes_found = 4;
    let diff = section.example("joinwright render cluster.yaml --diff");
    diff.run_expecting(changes_found, workstation, IN_FOLDER);

    let section = section.starting_at("3. On your workstation");
    section.example("joinwright render").run(workstation, IN_FOLDER);
    section.example("scp").run(workstation, IN_FOLDER);
    w1.run(&format!("cd\n{}", section.block_with("converge w1.tar.gz")))
        .exits(0)
        .prints("Made 2 changes on w1, which now agrees with its bundle.");
}
