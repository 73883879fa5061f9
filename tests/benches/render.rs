//! Measures the first `joinwright render` of a cluster, which also makes the keys. It compares that with Ansible's
//! `template` module, and shows how the cost grows with the number of nodes, and what a repeated render costs.

use joinwright_tests::{Host, Lab};

use crate::cost::{Cost, median_costs, parse_numbers};

/// The number of control planes in a large cluster. The workers are numbered from this value: n3, n4 and so on.
pub const CONTROL_PLANES: usize = 3;

/// Gives a run a working directory that holds only the input files.
const RESET_WORK_DIRECTORY: &str = "rm -rf /root/work; cp -r /lab/share/work /root/; cd /root/work; sync";

/// How often each command is measured. The slow ones run less often.
const ANSIBLE_RUNS: usize = 1;
const SMALL_CLUSTER_RUNS: usize = 15;
const LARGE_CLUSTER_RUNS: usize = 3;

/// Writes five small files for each host.
const ANSIBLE_PLAYBOOK: &str = "
- hosts: all
  gather_facts: false
  tasks:
    - template: {src: node.j2, dest: '/root/work/{{ inventory_hostname }}-{{ item }}'}
      loop: [hostname, hosts, sysctl.conf, etcd.conf, kubeadm.yaml]
";
const ANSIBLE_TEMPLATE: &str = "{{ inventory_hostname }}: {{ groups.all | join(',') }}\n";
const ANSIBLE_INVENTORY: &str = "n[1:20] ansible_connection=local ansible_python_interpreter=/usr/bin/python3\n";

const LARGE_CLUSTER_SETTINGS: &str = "apiVersion: joinwright/v1
name: large
kubernetes: {version: 1.34.3, endpoint: 10.77.0.10}
network: {nodeSubnets: [10.77.0.0/24, 172.16.0.0/16], podSubnet: 100.64.0.0/10}
";

/// Returns a cluster file with `nodes` nodes: control planes with etcd in the lab's subnet, and workers in
/// 172.16.0.0/16.
pub fn large_cluster_file(nodes: usize) -> String {
    let mut file = format!("{LARGE_CLUSTER_SETTINGS}nodes:\n");
    for number in 1..=CONTROL_PLANES {
        file += &format!("  - {{name: cp{number}, address: 10.77.0.1{number}, roles: [control-plane, etcd]}}\n");
    }
    for worker in CONTROL_PLANES..nodes {
        let address = worker_address(worker);
        file += &format!("  - {{name: n{worker}, address: {address}, roles: worker}}\n");
    }
    file
}

pub fn worker_address(worker: usize) -> String {
    format!("172.16.{}.{}", worker / 250, worker % 250 + 1)
}

pub fn measure() {
    let lab = Lab::default();
    write_input_files(&lab);
    let last_address_byte = 11;
    let host = lab.boot("any", last_address_byte);

    compare_with_ansible(&host);

    let (cost_of_500, bytes_of_500) = measure_large_cluster(&host, 500);
    let (cost_of_5000, bytes_of_5000) = measure_large_cluster(&host, 5000);
    let time_ratio = cost_of_5000.seconds / cost_of_500.seconds;
    let bytes_ratio = bytes_of_5000 / bytes_of_500;
    println!("  {time_ratio:.1} times the time, {bytes_ratio:.1} times the bytes");
}

fn write_input_files(lab: &Lab) {
    // If the cluster file says where to download the agent, `render` also writes each node's cloud-init files.
    let sha256 = "a".repeat(64);
    let agent_source = format!("agent: {{source: {{url: 'https://files.example/agent', sha256: {sha256}}}}}\n");
    for nodes in [20, 500, 5000] {
        lab.write(&format!("work/{nodes}.yaml"), large_cluster_file(nodes) + &agent_source);
    }

    lab.write("work/playbook.yaml", ANSIBLE_PLAYBOOK);
    lab.write("work/node.j2", ANSIBLE_TEMPLATE);
    lab.write("work/hosts", ANSIBLE_INVENTORY);
}

fn compare_with_ansible(host: &Host<'_>) {
    let run_playbook = "env LC_ALL=C.UTF-8 ansible-playbook -i hosts playbook.yaml";
    let [ansible] = median_costs(host, ANSIBLE_RUNS, RESET_WORK_DIRECTORY, [run_playbook]);
    let [render] = median_costs(
        host,
        SMALL_CLUSTER_RUNS,
        RESET_WORK_DIRECTORY,
        ["joinwright render 20.yaml"],
    );

    println!("20 nodes: {:.0} times as fast", ansible.seconds / render.seconds);
    println!("  render: {render}");
    println!("  Ansible: {ansible}");
}

/// Prints and returns the cost of rendering `nodes` nodes, and the number of bytes written.
fn measure_large_cluster(host: &Host<'_>, nodes: usize) -> (Cost, f64) {
    let render = format!("joinwright render {nodes}.yaml");
    let [cost] = median_costs(host, LARGE_CLUSTER_RUNS, RESET_WORK_DIRECTORY, [&render]);
    let [bytes] = parse_numbers(&host.sh("cd /root/work; find out secrets -type f -exec cat {} + | wc -c"));
    println!("{nodes} nodes: {cost}, {:.1} MB written", bytes / 1e6);

    let without_cache = "cd /root/work; rm -rf /root/.cache/joinwright; sync";
    let [compared] = median_costs(host, LARGE_CLUSTER_RUNS, without_cache, [&render]);
    println!("  again, with nothing changed: {compared}");
    let [cached] = median_costs(host, LARGE_CLUSTER_RUNS, "cd /root/work", [&render]);
    println!("  each time after that: {cached}");
    let [copy] = median_costs(
        host,
        LARGE_CLUSTER_RUNS,
        "cd /root/work; rm -rf copy; sync",
        ["cp -r out copy"],
    );
    println!("  `cp -r` of the output: {copy}");
    (cost, bytes)
}
