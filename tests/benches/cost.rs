//! Measures the time, CPU and memory that a command or a running service uses.

use std::fmt;

use joinwright_tests::Host;

/// The directory in which a host sees GNU time and the node exporter. `tests/bench` unpacks them there.
pub const TOOLS_DIRECTORY: &str = "/lab/programs/benchmark-tools/usr/bin";

/// The `setup` script for commands that need none.
pub const NO_SETUP: &str = "";

/// The unit of the CPU times in /proc/PID/stat.
const CLOCK_TICKS_PER_SECOND: f64 = 100.0;

/// What one run of a command uses.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The wall-clock time.
    pub seconds: f64,
    /// The CPU time, including that of child processes.
    pub cpu_seconds: f64,
    /// The peak memory of the largest process.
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

/// Parses exactly `N` numbers that are separated by white space.
pub fn parse_numbers<const N: usize>(text: &str) -> [f64; N] {
    let numbers: Vec<f64> = text.split_whitespace().map(|word| word.parse().expect(text)).collect();
    numbers.try_into().expect(text)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn to_megabytes(kibibytes: f64) -> f64 {
    kibibytes * 1024.0 / 1e6
}

/// Runs the script `setup`, and then measures `command`, which must succeed.
fn measure_once(host: &Host<'_>, setup: &str, command: &str) -> Cost {
    let time = format!("{TOOLS_DIRECTORY}/time");
    // GNU time writes the user time, the system time and the peak memory to /run/cost. The command's own standard
    // output is shown only if it fails.
    let output = host.sh(&format!(
        "{setup}
         start=$EPOCHREALTIME
         {time} -f '%U %S %M' -o /run/cost {command} >/run/printed || {{ cat /run/printed; exit 1; }}
         echo $start $EPOCHREALTIME $(</run/cost)"
    ));
    let [start, end, user_seconds, system_seconds, kibibytes] = parse_numbers(&output);
    Cost {
        seconds: end - start,
        cpu_seconds: user_seconds + system_seconds,
        megabytes: to_megabytes(kibibytes),
    }
}

/// Measures each command `runs` times, each time after the script `setup`, and returns the median cost of each.
///
/// The commands take turns, so that changes in the machine's load affect them all alike.
pub fn median_costs<const N: usize>(host: &Host<'_>, runs: usize, setup: &str, commands: [&str; N]) -> [Cost; N] {
    let mut costs_by_command = commands.map(|_| Vec::new());
    for _ in 0..runs {
        for (command, costs) in commands.iter().zip(&mut costs_by_command) {
            costs.push(measure_once(host, setup, command));
        }
    }

    costs_by_command.map(|costs| Cost {
        seconds: median(costs.iter().map(|cost| cost.seconds)),
        cpu_seconds: median(costs.iter().map(|cost| cost.cpu_seconds)),
        megabytes: median(costs.iter().map(|cost| cost.megabytes)),
    })
}

/// Returns a shell expression for the directory in /proc of a unit's main process.
fn proc_directory(unit: &str) -> String {
    format!("/proc/$(systemctl show --value -p MainPID {unit})")
}

/// Returns the CPU time that a unit's main process has used so far.
///
/// That includes each child process that has ended and been waited for. The measured services wait for all children.
pub fn cpu_seconds(host: &Host<'_>, unit: &str) -> f64 {
    // The fields 14 to 17 are utime, stime, cutime and cstime.
    let fields = host.sh(&format!("cut -d' ' -f14-17 {}/stat", proc_directory(unit)));
    let ticks: f64 = parse_numbers::<4>(&fields).iter().sum();
    ticks / CLOCK_TICKS_PER_SECOND
}

/// Describes the memory, the threads and the file descriptors of a unit's main process.
pub fn footprint(host: &Host<'_>, unit: &str) -> String {
    // VmHWM is the peak of VmRSS, the resident memory.
    let process = proc_directory(unit);
    let output = host.sh(&format!(
        "awk '/^(VmHWM|VmRSS|Threads)/ {{print $2}}' {process}/status
         ls {process}/fd | wc -l"
    ));
    let [peak_kibibytes, resident_kibibytes, threads, descriptors] = parse_numbers(&output);

    let resident = to_megabytes(resident_kibibytes);
    let peak = to_megabytes(peak_kibibytes);
    format!("{resident:.1} MB resident, {peak:.1} at its peak, {threads} threads, {descriptors} descriptors")
}
