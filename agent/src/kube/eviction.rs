//! The kubelet's thresholds for evicting pods.

use joinwright_model::plan::Kubelet;

/// The threshold for a signal such as `nodefs.available`, as it is written. `None` if it is off.
pub fn limit<'a>(kubelet: &'a Kubelet, signal: &str) -> Option<&'a str> {
    match &kubelet.eviction_hard {
        // Setting one threshold turns the others off.
        Some(set) => set.get(signal).map(String::as_str),
        None if signal == "nodefs.available" => Some("10%"),
        None if signal == "imagefs.available" => Some("15%"),
        None => Some("5%"),
    }
}

/// A Kubernetes quantity or a percentage, in bytes or inodes.
pub fn threshold(text: &str, total: u64) -> Option<u64> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let power = |units: &str| units.find(unit.chars().next()?).map(|at| at as i32 + 1);
    let factor = match unit {
        "" => 1.0,
        // The kubelet reads this as "off".
        "%" if number == "100" => 0.0,
        "%" => total as f64 / 100.0,
        _ if unit.ends_with('i') => 1024_f64.powi(power("KMGTP")?),
        _ => 1000_f64.powi(power("kMGTP")?),
    };
    Some((number.parse::<f64>().ok()? * factor) as u64)
}
