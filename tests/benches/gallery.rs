//! Which faults of the gallery `check` names before the join, and which kubeadm's preflight does.

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::join;

use crate::cluster::{Cluster, PREFLIGHT};

macro_rules! gallery {
    ($($name:ident: $fault:literal => $status:ident $ids:tt $cause:tt $apply:ident;)+) => {
        const FAULTS: &[(&str, &str, &[&str])] = &[$((stringify!($name), $fault, &$ids)),+];
    };
}

include!("../scenarios/stacked/faults.rs");

/// Its errors and warnings. Most have a tag, but some are only logged, such as a runtime that does not answer.
fn complaints(output: &str) -> BTreeSet<String> {
    let complaint = |line: &str| match line.trim() {
        tagged if tagged.starts_with("[ERROR ") || tagged.starts_with("[WARNING ") => Some(tagged.to_owned()),
        logged => Some(logged.split_once(" checks.go:")?.1.split_once("] ")?.1.to_owned()),
    };
    output.lines().filter_map(complaint).collect()
}

pub fn measure(cluster: &Cluster<'_>) {
    let host = cluster.fresh_spare();
    host.apply();
    let preflight = || host.run(&format!("timeout 15 {PREFLIGHT} 2>&1"));
    let (when_healthy, mut totals) = (complaints(&preflight().stdout), BTreeMap::<_, [usize; 3]>::new());
    println!("On the healthy host, preflight says: {}\n", join(&when_healthy, ", "));
    println!("| Fault | `check` | Preflight |\n|---|---|---|");
    for (name, fault, ids) in FAULTS {
        cluster.fresh_spare().apply();
        host.suffer(fault, &cluster.joined[0]);
        let ours = host
            .check("--skip peer")
            .problems()
            .find(|it| it.id == ids[0])
            .map(|it| format!("{} {}", it.status, it.id));
        let ran = preflight();
        let theirs = &complaints(&ran.stdout) - &when_healthy;
        let [all, named, reported] = totals.entry(ids[0].split('.').next().unwrap()).or_default();
        *all += 1;
        *named += usize::from(ours.is_some());
        *reported += usize::from(!theirs.is_empty());
        let theirs = match ran.code {
            Some(124) if theirs.is_empty() => "(no end in 15 s)".to_owned(),
            Some(code @ 1..) if theirs.is_empty() => format!("(exits with {code})"),
            _ => join(theirs, ", "),
        };
        println!(
            "| {} | {} | {theirs:.100} |",
            name.replace('_', " "),
            ours.unwrap_or_default()
        );
    }
    println!("\n| Family | Faults | `check` | Preflight |\n|---|---|---|---|");
    totals
        .iter()
        .for_each(|(family, counts)| println!("| `{family}` | {} |", join(counts, " | ")));
}
