//! Our programs beside their peers. `tests/bench` runs this, and docs/performance.md has the figures.

mod check;
mod check_ins;
mod cluster;
mod cost;
mod firewall;
mod gallery;
mod join;
mod render;
mod service;

use std::cell::LazyCell;
use std::process::ExitCode;

use cluster::Cluster;

enum Bench {
    Alone(fn()),
    InCluster(fn(&Cluster<'_>)),
}

const ALL: [(&str, Bench); 8] = [
    ("render", Bench::Alone(render::measure)),
    ("firewall", Bench::Alone(firewall::measure)),
    ("check-ins", Bench::Alone(check_ins::measure)),
    ("check", Bench::InCluster(check::measure)),
    ("join", Bench::InCluster(join::measure)),
    ("gallery", Bench::InCluster(gallery::measure)),
    ("service", Bench::InCluster(service::at_rest)),
    ("soak", Bench::InCluster(service::soak)),
];

fn main() -> ExitCode {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = ALL.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no benchmark `{unknown}`. There are: {}", names.join(", "));
        return ExitCode::from(2);
    }
    let lab = LazyCell::new(cluster::lab);
    let cluster = LazyCell::new(|| Cluster::form(&lab));
    for (name, bench) in ALL
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name))
    {
        println!("\n== {name}");
        match bench {
            Bench::Alone(measure) => measure(),
            Bench::InCluster(measure) => measure(&cluster),
        }
    }
    ExitCode::SUCCESS
}
