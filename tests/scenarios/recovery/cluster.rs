//! The cluster that the tests of a restore destroy, and the commands of docs/recovery.md.

use joinwright_tests::five_nodes::{STACKED, WORKER, boot_with_images, cluster_id};
use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, in_parallel};

pub const SYSTEMD: &str = "roles: [control-plane, etcd]";
const NODES: [(&str, u8); 4] = [("cp1", 11), ("cp2", 12), ("cp3", 13), ("w1", 21)];
/// Its name has the characters that mean something in the flags of ctr.
pub const SNAPSHOT: &str = "'/root/snap,shot \"1\".db'";

/// Three control planes and a worker, with a snapshot that the administrator has copied away.
pub struct Cluster<'a> {
    pub admin: Host<'a>,
    pub nodes: [Host<'a>; 4],
    is_stacked: bool,
    id: String,
    objects_in_snapshot: String,
    /// The process of a pod on the worker.
    pod_process: String,
}

pub fn new_lab(control_plane_roles: &str) -> Lab {
    let nodes = NODES.map(|(name, number)| (name, number, if name == "w1" { WORKER } else { control_plane_roles }));
    Lab::with_cluster_file(&cluster_file(&nodes))
}

/// Returns the shell blocks under a heading of docs/recovery.md, with the host's paths in place of the capitals.
pub fn runbook(heading: &str, host: &Host<'_>) -> Vec<String> {
    let mut sections = include_str!("../../../docs/recovery.md").split("\n## ");
    let blocks = sections
        .find(|text| text.starts_with(heading))
        .unwrap()
        .split("```sh\n")
        .skip(1);
    let commands = blocks.map(|block| block.split("```").next().unwrap().trim());
    commands
        .map(|text| text.replace("BUNDLE", &host.bundle()).replace("SNAPSHOT", SNAPSHOT))
        .collect()
}

/// Kills `command` at each of the fail points in turn, and cuts the host's power.
pub fn cut_at(host: &Host<'_>, command: &str, fail_points: &[&str]) {
    for point in fail_points {
        let output = host.run(&format!("JOINWRIGHT_FAIL_AT='{point}' {command} || exit"));
        host.reboot();
        eprintln!("{}", output.exits(137));
    }
}

impl<'a> Cluster<'a> {
    pub fn bootstrap(lab: &'a Lab, control_plane_roles: &str) -> Self {
        let admin = lab.boot_load_balancer(&[11, 12, 13]);
        let nodes = NODES.map(|(name, number)| boot_with_images(lab, name, number));
        in_parallel(&nodes, |host| host.bootstrap("").exits(0));
        admin.set_up_pod_network(&nodes.each_ref());
        let [cp1, .., w1] = &nodes;
        admin.start_web_server_pod("kept", w1);
        admin.wait_until("kubectl wait --for=condition=Ready --timeout=30s pod/kept");
        admin.wait_until("kubectl create secret generic kept --from-literal key=value");
        admin.wait_until("kubectl -n kube-system annotate configmap kube-proxy kubeadm-config edited=by-hand");

        let objects_in_snapshot = list_objects(&admin);
        cp1.sh("systemctl start joinwright-etcd-snapshot");
        let encoded = cp1.sh("base64 /var/lib/joinwright/snapshots/etcd-*.db");
        lab.write("snapshot.base64", encoded);
        Self {
            is_stacked: control_plane_roles == STACKED,
            id: cluster_id(&admin),
            objects_in_snapshot,
            pod_process: w1.sh("pgrep -f '[h]ttpd -f'"),
            admin,
            nodes,
        }
    }

    /// Creates a pod on the worker, and an object, which the snapshot lacks.
    pub fn write_after_snapshot(&self) {
        self.admin.wait_until("kubectl create configmap later");
        self.admin.start_web_server_pod("later", &self.nodes[3]);
        self.admin
            .wait_until("kubectl wait --for=condition=Ready --timeout=30s pod/later");
    }

    /// Copies the snapshot to the host. With stacked etcd, the host then has `tool` only in etcd's image.
    pub fn prepare_for_restore(&self, host: &Host<'_>, tool: &str) {
        host.sh(&format!("base64 -d /lab/share/snapshot.base64 >{SNAPSHOT}"));
        if self.is_stacked {
            move_into_etcd_image(host, tool);
        }
    }

    /// Asserts that the cluster has exactly the snapshot's objects, and that the worker has acted on that by itself.
    pub fn assert_is_as_in_snapshot(&self) {
        let w1 = &self.nodes[3];
        assert_eq!(cluster_id(&self.admin), self.id);
        assert_eq!(list_objects(&self.admin), self.objects_in_snapshot);
        // Only a kubelet that has dropped its cache stops the later pod.
        w1.wait_until(&format!("test \"$(pgrep -f '[h]ttpd -f')\" = {}", self.pod_process));

        // A Deployment runs only if the controller manager, the scheduler and the kubelet all work.
        self.admin.wait_until(
            "kubectl get deployment new || kubectl create deployment new --image registry.k8s.io/pause:3.10.1",
        );
        self.admin
            .wait_until("kubectl wait --for=condition=Available --timeout=30s deployment/new");
        self.admin
            .wait_until("kubectl delete deployment new --ignore-not-found");
    }

    /// Asserts that all members are back, that every node's checks pass, and that the pod has never restarted.
    pub fn assert_is_whole(&self) {
        self.admin.set_up_pod_network(&self.nodes.each_ref());
        self.nodes[0].wait_until("joinwright-agent etcd status | grep '3 of 3 voters live'");
        for host in &self.nodes {
            host.check_when_settled_with("--only etcd,drift,pki,pods,cluster,identity")
                .allowing(MACHINE_DEPENDENT_CHECKS)
                .allowing(if host.name == "w1" { &["etcd"] } else { &[] })
                .assert_clean();
        }
        assert_eq!(self.nodes[3].sh("pgrep -f '[h]ttpd -f'"), self.pod_process);
        let restarts = "kubectl get pod kept -o 'jsonpath={.status.containerStatuses[0].restartCount}'";
        assert_eq!(self.admin.wait_until(restarts), "0");
    }
}

/// Lists the UID and the content of the objects that change only when a user or kubeadm changes them.
fn list_objects(admin: &Host<'_>) -> String {
    let columns = "name:.metadata.name,uid:.metadata.uid,data:.data,edited:.metadata.annotations.edited";
    admin.wait_until(&format!(
        "kubectl get -A namespaces,nodes,secrets,services,daemonsets,clusterroles,serviceaccounts,configmaps \
           --field-selector metadata.name!=cluster-info -o custom-columns={columns} |
         grep -v bootstrap-token | tr -s ' '"
    ))
}

pub fn reinstall(host: &Host<'_>) {
    host.reinstall();
    host.import_images();
}

/// Adds one of etcd's tools to the host's image of etcd, which has only the server, and removes them from the host.
fn move_into_etcd_image(host: &Host<'_>, program: &str) {
    host.sh(&format!(
        r"cd $(mktemp -d)
          tar -xf /lab/images/etcd.tar
          old_digest=$(sha256sum <layer.tar | cut -c -64)
          install -D -t usr/local/bin /usr/bin/{program}
          rm /usr/bin/{{etcdutl,etcdctl}}
          tar -rf layer.tar ./usr/local/bin/{program}
          sed -i s/$old_digest/$(sha256sum <layer.tar | cut -c -64)/ config.json
          tar -c layer.tar config.json manifest.json | ctr -n k8s.io images import -"
    ));
}
