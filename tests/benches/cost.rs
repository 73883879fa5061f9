//! What a command or a running process costs.

use std::fmt;

use joinwright_tests::Host;

/// Where `tests/bench` has unpacked GNU time and the node exporter.
pub const PEERS: &str = "/lab/programs/peers/usr/bin";

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// With the child processes.
    pub cpu_seconds: f64,
    /// The peak of the largest process.
    pub megabytes: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:.3} s, {:.2} s of CPU, {:.1} MB",
            self.seconds, self.cpu_seconds, self.megabytes
        )
    }
}

pub fn numbers<const N: usize>(text: &str) -> [f64; N] {
    let all: Vec<f64> = text.split_whitespace().map(|word| word.parse().expect(text)).collect();
    all.try_into().expect(text)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs `before`, and then measures `command`, which must succeed.
fn once(host: &Host<'_>, before: &str, command: &str) -> Cost {
    let [start, end, user, system, kibibytes] = numbers(&host.sh(&format!(
        "{before}
         start=$EPOCHREALTIME; {PEERS}/time -f '%U %S %M' -o /run/cost {command} >/run/printed || {{ cat /run/printed; exit 1; }}
         echo $start $EPOCHREALTIME $(</run/cost)"
    )));
    Cost {
        seconds: end - start,
        cpu_seconds: user + system,
        megabytes: kibibytes * 1024.0 / 1e6,
    }
}

/// The commands take turns, so that the machine's moods fall on all alike.
pub fn medians<const N: usize>(host: &Host<'_>, runs: usize, before: &str, commands: [&str; N]) -> [Cost; N] {
    let all: Vec<_> = (0..runs)
        .map(|_| commands.map(|command| once(host, before, command)))
        .collect();
    std::array::from_fn(|index| {
        let of = |part: fn(&Cost) -> f64| median(all.iter().map(|run| part(&run[index])));
        Cost {
            seconds: of(|it| it.seconds),
            cpu_seconds: of(|it| it.cpu_seconds),
            megabytes: of(|it| it.megabytes),
        }
    })
}

fn process_of(unit: &str) -> String {
    format!("/proc/$(systemctl show --value -p MainPID {unit})")
}

/// With the child processes that it has waited for, which is all of them.
pub fn cpu_seconds(host: &Host<'_>, unit: &str) -> f64 {
    numbers::<4>(&host.sh(&format!("cut -d' ' -f14-17 {}/stat", process_of(unit))))
        .iter()
        .sum::<f64>()
        / 100.0
}

pub fn footprint(host: &Host<'_>, unit: &str) -> String {
    let process = process_of(unit);
    let [peak, now, threads, descriptors] = numbers(&host.sh(&format!(
        "awk '/^(VmHWM|VmRSS|Threads)/ {{print $2}}' {process}/status; ls {process}/fd | wc -l"
    )));
    let [now, peak] = [now, peak].map(|kibibytes| kibibytes * 1024.0 / 1e6);
    format!("{now:.1} MB resident, {peak:.1} at its peak, {threads} threads, {descriptors} descriptors")
}
