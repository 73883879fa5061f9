//! The kubelet's thresholds for evicting pods when a file system runs out of space or inodes.

use joinwright_model::plan::Kubelet;

/// Returns the hard eviction threshold for a signal such as `nodefs.available`. It comes from the kubelet's
/// configuration, or is the kubelet's default. `None` means that the signal is turned off.
pub fn hard_threshold<'a>(kubelet: &'a Kubelet, signal: &str) -> Option<&'a str> {
    if let Some(thresholds) = &kubelet.eviction_hard {
        let configured = thresholds.get(signal).map(String::as_str);
        // Setting one threshold turns off the defaults of all the others, unless the kubelet is told to keep them.
        if configured.is_some() || !kubelet.merge_default_eviction_settings {
            return configured;
        }
    }
    match signal {
        "nodefs.available" => Some("10%"),
        "imagefs.available" => Some("15%"),
        // The signals for free inodes.
        _ => Some("5%"),
    }
}

/// Converts a threshold into bytes or inodes. It is a Kubernetes quantity such as `500Mi`, or a percentage of `total`.
pub fn parse_threshold(text: &str, total: u64) -> Option<u64> {
    let unit_start = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(unit_start.unwrap_or(text.len()));
    let factor = match unit {
        "" => 1.0,
        // For the kubelet, 100% turns the threshold off.
        "%" if number == "100" => 0.0,
        "%" => total as f64 / 100.0,
        _ if unit.ends_with('i') => 1024_f64.powi(exponent(unit, "KMGTP")?),
        _ => 1000_f64.powi(exponent(unit, "kMGTP")?),
    };
    Some((number.parse::<f64>().ok()? * factor) as u64)
}

/// Returns 1 if `unit` starts with the first letter of `prefixes`, 2 for the second, and so on.
fn exponent(unit: &str, prefixes: &str) -> Option<i32> {
    let index = prefixes.find(unit.chars().next()?)?;
    Some(index as i32 + 1)
}
