//! A hundred agents, each in namespaces of its own inside one lab host.

use std::fmt::Write;

use joinwright_model::report::{Report, Status};
use joinwright_tests::Lab;

const CLONES: [usize; 2] = [17, 71];

#[test]
fn one_cloned_pair_is_found_among_them() {
    let mut file =
        "apiVersion: joinwright/v1\nname: crowd\nkubernetes: {version: 1.34.3, endpoint: 10.88.0.200}\nnodes:\n"
            .to_owned();
    for number in 1..=100 {
        let role = if number <= 3 { "control-plane" } else { "worker" };
        writeln!(
            file,
            "  - {{name: n{number}, address: 10.88.0.{number}, roles: {role}}}"
        )
        .unwrap();
    }
    let lab = Lab::rendering(&file);
    let host = lab.boot("host", 2);
    // Static neighbours, because all namespaces share one small table of learnt ones.
    let printed = host.sh(&format!(
        r#"cd /root; ip link add name switch up type bridge
        # As during a bootstrap, the services then make no rounds, which a hundred times over would swamp the machine.
        exec 9>/run/joinwright-bootstrap.lock; flock 9
        mac() {{ printf '02:88:00:00:00:%02x' $1; }}
        for n in $(seq 100); do echo "neigh replace 10.88.0.$n lladdr $(mac $n) dev eth0"; done >neighbours
        for n in $(seq 100); do
          ip netns add n$n; ip link add name port$n type veth peer name eth0 netns n$n address $(mac $n)
          ip link set port$n up master switch
          ip -n n$n addr add 10.88.0.$n/24 dev eth0; ip -n n$n link set eth0 up; ip -n n$n link set lo up; ip -n n$n -batch neighbours
          printf '%032x\n' $((n == {} ? {} : n)) >id$n
          ip netns exec n$n unshare -mu sh -c "hostname n$n; mount --bind id$n /etc/machine-id
            exec joinwright-agent run --bundle /lab/share/out/nodes/n$n" &>log$n &
          echo $! >pid$n
        done
        check() {{ nsenter -t $(cat pid$1) -m -u -n joinwright-agent check -o json --bundle /lab/share/out/nodes/n$1 --only peer; }}
        export -f check
        until check 1 >/dev/null; do sleep 0.2; done
        seq 100 | xargs -P 4 -I N bash -c 'check N >reportN || true'
        for n in $(seq 100); do tr -d '\n' <report$n; echo; done"#,
        CLONES[1], CLONES[0]
    ));
    assert_eq!(printed.lines().count(), 100);
    for (line, number) in printed.lines().zip(1..) {
        let report: Report = serde_json::from_str(line).unwrap();
        let problems: Vec<_> = report
            .findings
            .iter()
            .filter(|it| it.status != Status::Pass)
            .map(|it| it.summary.clone())
            .collect();
        let other = CLONES
            .into_iter()
            .find(|other| CLONES.contains(&number) && *other != number);
        let told = other.map(|other| format!("n{number} and n{other} (10.88.0.{other}) have the same machine-id"));
        assert_eq!(problems, Vec::from_iter(told), "n{number}");
    }
}
