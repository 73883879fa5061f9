//! etcd's YAML file, spelt as the flags that mean the same.

use std::collections::BTreeMap;

use super::Remark;
use crate::report::Status;
use crate::systemd::boolean;
use crate::text_file::{Located, TextFile};
use crate::versions::is_etcd_switch;
use crate::yaml::Scalars;

/// In the file these are nanoseconds. As flags they need a unit.
#[rustfmt::skip]
const DURATIONS: [&str; 11] = [
    "backend-batch-interval", "compact-hash-check-time", "compaction-sleep-interval", "corrupt-check-time",
    "downgrade-check-time", "grpc-keepalive-interval", "grpc-keepalive-min-time", "grpc-keepalive-timeout",
    "warning-apply-duration", "warning-unary-request-duration", "watch-progress-notify-interval",
];

fn flag_of(key: &str) -> String {
    match key.split_once('.') {
        Some(("peer-transport-security", name)) if name.starts_with("allowed-") => format!("peer-cert-{name}"),
        Some(("peer-transport-security", name)) => format!("peer-{name}"),
        Some(("client-transport-security", name)) if name.starts_with("allowed-") => format!("client-cert-{name}"),
        Some(("client-transport-security", name)) => name.to_owned(),
        _ => key.to_owned(),
    }
}

fn flag_value(flag: &str, text: String) -> String {
    if DURATIONS.contains(&flag.trim_start_matches("experimental-")) && text.parse::<u64>().is_ok() {
        return text + "ns";
    }
    // The file takes `yes` and `no`, and a flag does not.
    match boolean(&text) {
        Some(is_on) if is_etcd_switch(flag) => is_on.to_string(),
        _ => text,
    }
}

/// Even in the file, etcd wants these as one string with commas.
fn refuses_list(flag: &str) -> bool {
    flag.ends_with("-urls") || ["initial-cluster", "cors", "host-whitelist"].contains(&flag)
}

/// The file's settings by flag name. What etcd would refuse is added to `remarks`.
pub fn read(file: &TextFile, remarks: &mut Vec<Remark>) -> Result<BTreeMap<String, Located>, String> {
    let mut values: BTreeMap<String, Located> = BTreeMap::new();
    for (path, Located { text, place }) in Scalars::read(file)?.0 {
        if ["~", "null"].contains(&text.as_str()) {
            continue;
        }
        let item = path
            .rsplit_once('.')
            .and_then(|(key, index)| Some((key, index.parse::<usize>().ok()?)));
        let flag = flag_of(item.map_or(&path, |(key, _)| key));
        let index = item.map(|(_, index)| index);
        if index == Some(0) && refuses_list(&flag) {
            let summary = format!("etcd refuses a YAML list for {flag}");
            let advice = "Write the items on one line, with commas between and no brackets.";
            remarks.push(Remark::new(Status::Fail, summary, &[&place], advice));
        }
        match values.get_mut(&flag) {
            Some(list) if index > Some(0) => list.text.extend([",", &text]),
            _ => {
                let text = flag_value(&flag, text);
                values.insert(flag, Located { text, place });
            }
        }
    }
    Ok(values)
}
