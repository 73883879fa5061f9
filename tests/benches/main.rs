//! Benchmarks joinwright's programs against comparable tools. `tests/bench` runs this, and docs/performance.md has the
//! figures.

mod check;
mod check_ins;
mod cluster;
mod cost;
mod doomed_join;
mod enrolments;
mod failover;
mod faults;
mod firewall;
mod five_nodes;
mod gallery;
mod join;
mod render;
mod service;
mod upgrade;

use std::cell::LazyCell;
use std::process::ExitCode;

use cluster::Cluster;

enum Benchmark {
    /// Sets up its own lab, which is a network of simulated hosts.
    Standalone(fn()),
    /// Runs in the one cluster that these benchmarks share.
    InCluster(fn(&Cluster<'_>)),
}

const BENCHMARKS: [(&str, Benchmark); 13] = [
    ("render", Benchmark::Standalone(render::measure)),
    ("firewall", Benchmark::Standalone(firewall::measure)),
    ("check-ins", Benchmark::Standalone(check_ins::measure)),
    ("enrolments", Benchmark::Standalone(enrolments::measure)),
    ("five-nodes", Benchmark::Standalone(five_nodes::measure)),
    ("failover", Benchmark::Standalone(failover::measure)),
    ("upgrade", Benchmark::Standalone(upgrade::measure)),
    ("check", Benchmark::InCluster(check::measure)),
    ("join", Benchmark::InCluster(join::measure)),
    ("gallery", Benchmark::InCluster(gallery::measure)),
    ("doomed-join", Benchmark::InCluster(doomed_join::measure)),
    ("service", Benchmark::InCluster(service::measure_steady_state)),
    ("soak", Benchmark::InCluster(service::measure_memory_growth)),
];

fn main() -> ExitCode {
    // `cargo bench` adds `--bench` to the arguments.
    let selected: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    if let Some(unknown) = selected.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no benchmark `{unknown}`. There are: {}", names.join(", "));
        return ExitCode::from(2);
    }

    // The cluster is set up only if a selected benchmark needs it.
    let lab = LazyCell::new(cluster::create_lab);
    let cluster = LazyCell::new(|| Cluster::bootstrap(&lab));

    for (name, benchmark) in BENCHMARKS {
        let is_selected = selected.is_empty() || selected.iter().any(|word| word == name);
        if !is_selected {
            continue;
        }
        println!("\n== {name}");
        match benchmark {
            Benchmark::Standalone(measure) => measure(),
            Benchmark::InCluster(measure) => measure(&cluster),
        }
    }
    ExitCode::SUCCESS
}
