//! Measures how long the API is away after a power cut of the control plane that holds the virtual address.

use joinwright_tests::five_nodes::{STACKED, boot_with_images};
use joinwright_tests::virtual_ip::{VIRTUAL_IP, wait_for_one_holder, with_virtual_ip};
use joinwright_tests::{Host, Lab, cluster_file, in_parallel};

use crate::cost::{median, parse_numbers};

const RUNS: usize = 10;
const NODES: [(&str, u8, &str); 3] = [("cp1", 11, STACKED), ("cp2", 12, STACKED), ("cp3", 13, STACKED)];

pub fn measure() {
    let lab = Lab::with_cluster_file(&with_virtual_ip(&cluster_file(&NODES)));
    let hosts = NODES.map(|(name, number, _)| boot_with_images(&lab, name, number));
    in_parallel(&hosts, |host| host.bootstrap("").exits(0));
    let client = lab.boot("client", 200);
    client.sh("cd /lab/share
               joinwright kubeconfig cluster.yaml >/root/kubeconfig
               for field in client-certificate client-key; do
                 grep -m1 -oP \"$field-data: \\\"?\\K[^\\\"]*\" /root/kubeconfig | base64 -d >>/root/client.pem
               done");

    let mut seconds = Vec::new();
    for run in 0..RUNS {
        for host in &hosts {
            host.wait_until(
                "curl -fsSk https://localhost:6443/readyz && joinwright-agent etcd status | grep '3 of 3 voters live'",
            );
        }
        let holder = wait_for_one_holder(VIRTUAL_IP, &hosts.each_ref());
        // In every other run, etcd loses its leader too.
        let is_leader = run % 2 == 0;
        let leader = if is_leader {
            holder
        } else {
            hosts.iter().find(|host| host.name != holder.name).unwrap()
        };
        make_etcd_leader(leader);

        let [start] = parse_numbers(&client.sh(&time_of_first_write()));
        holder.cut_power_silently();
        let [end] = parse_numbers(&client.sh(&time_of_first_write()));
        println!(
            "{}, {}etcd's leader: {:.1} s",
            holder.name,
            if is_leader { "" } else { "not " },
            end - start
        );
        seconds.push(end - start);
        holder.reboot();
    }
    let longest = seconds.iter().copied().fold(0.0, f64::max);
    println!(
        "from the last write before the power cut to the first after it: median {:.1} s, longest {longest:.1} s",
        median(seconds)
    );
}

fn make_etcd_leader(host: &Host<'_>) {
    let own_id = Host::etcdctl_command(&[host.number], "endpoint status | cut -d, -f2");
    host.wait_until(&Host::etcdctl_command(
        &[11, 12, 13],
        &format!("move-leader $({own_id})"),
    ));
}

/// A script that tries to create a ConfigMap, with a new connection each time, and prints the time of its success.
fn time_of_first_write() -> String {
    format!(
        r#"until curl -fsk --cert /root/client.pem --connect-timeout 0.3 --max-time 1 -o /dev/null \
                --json '{{"metadata": {{"generateName": "probe-"}}}}' https://{VIRTUAL_IP}:6443/api/v1/namespaces/default/configmaps
           do sleep 0.1; done
           echo $EPOCHREALTIME"#
    )
}
