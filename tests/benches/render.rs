//! A first render, keys included: beside Ansible's `template`, and at ten times the nodes.

use joinwright_tests::Lab;

use crate::cost::{medians, numbers};

const AFRESH: &str = "rm -rf /root/work; cp -r /lab/share/work /root/; cd /root/work; sync";

const PLAYBOOK: &str = "
- hosts: all
  gather_facts: false
  tasks:
    - template: {src: node.j2, dest: '/root/work/{{ inventory_hostname }}-{{ item }}'}
      loop: [hostname, hosts, sysctl.conf, etcd.conf, kubeadm.yaml]
";

/// Three control planes with etcd, in the lab's subnet, and workers in 172.16.0.0/16.
pub fn cluster_of(nodes: usize) -> String {
    let server = |n| format!("  - {{name: cp{n}, address: 10.77.0.1{n}, roles: [control-plane, etcd]}}\n");
    let worker = |n| format!("  - {{name: n{n}, address: {}, roles: worker}}\n", address_of(n));
    let head = "apiVersion: joinwright/v1\nname: large\nkubernetes: {version: 1.34.3, endpoint: 10.77.0.10}
network: {nodeSubnets: [10.77.0.0/24, 172.16.0.0/16], podSubnet: 100.64.0.0/10}\nnodes:\n";
    [head.to_owned()]
        .into_iter()
        .chain((1..=3).map(server))
        .chain((3..nodes).map(worker))
        .collect()
}

pub fn address_of(worker: usize) -> String {
    format!("172.16.{}.{}", worker / 250, worker % 250 + 1)
}

pub fn measure() {
    let lab = Lab::default();
    // With the agent's source, it renders cloud-init's seeds too.
    let source = format!(
        "agent: {{source: {{url: 'https://files.example/agent', sha256: {}}}}}\n",
        "a".repeat(64)
    );
    [20, 500, 5000]
        .iter()
        .for_each(|nodes| lab.write(&format!("work/{nodes}.yaml"), cluster_of(*nodes) + &source));
    lab.write("work/playbook.yaml", PLAYBOOK);
    lab.write(
        "work/node.j2",
        "{{ inventory_hostname }}: {{ groups.all | join(',') }}\n",
    );
    lab.write(
        "work/hosts",
        "n[1:20] ansible_connection=local ansible_python_interpreter=/usr/bin/python3\n",
    );
    let host = lab.boot("any", 11);

    let [theirs] = medians(
        &host,
        1,
        AFRESH,
        ["env LC_ALL=C.UTF-8 ansible-playbook -i hosts playbook.yaml"],
    );
    let [ours] = medians(&host, 15, AFRESH, ["joinwright render 20.yaml"]);
    println!(
        "20 nodes: {:.0} times faster\n  render: {ours}\n  Ansible: {theirs}",
        theirs.seconds / ours.seconds
    );

    let [(few, few_bytes), (many, many_bytes)] = [500, 5000].map(|nodes| {
        let [cost] = medians(&host, 3, AFRESH, [&format!("joinwright render {nodes}.yaml")]);
        let [bytes] = numbers(&host.sh("cd /root/work; find out secrets -type f -exec cat {} + | wc -c"));
        println!("{nodes} nodes: {cost}, {:.1} MB written", bytes / 1e6);
        (cost, bytes)
    });
    println!(
        "  {:.1} times the time, {:.1} times the bytes",
        many.seconds / few.seconds,
        many_bytes / few_bytes
    );
}
