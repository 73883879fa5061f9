//! Reads CNI configurations and Calico's environment file, for the plugin's name and for Calico's etcd endpoints.

use joinwright_model::systemd;
use joinwright_model::text_file::TextFile;
use serde::de::IgnoredAny;

use super::environment;
use crate::import::findings::Findings;
use crate::import::state::{EtcdClient, ImportState};

/// Reads a CNI configuration, as found in `/etc/cni/net.d`.
pub fn read_config(file: &TextFile, state: &mut ImportState) {
    check_json_syntax(file, &mut state.findings);

    let mut uses_etcd = false;
    for urls in string_values(file, "etcd_endpoints") {
        if !urls.is_empty() {
            let location = file.location_of_text("etcd_endpoints");
            state
                .etcd_clients
                .push(EtcdClient::new("Calico's CNI plugin", urls, &location));
            uses_etcd = true;
        }
    }

    let plugin_types = string_values(file, "type");
    if let Some(name) = plugin_types
        .iter()
        .find_map(|plugin_type| cni_name(plugin_type, uses_etcd))
    {
        state
            .cluster
            .add("network.cni.name", name, &file.location_of_text("\"type\""));
    }
}

/// Reads the etcd endpoints in an environment file such as `calico.env`.
pub fn read_calico_environment(file: &TextFile, state: &mut ImportState) {
    let variables = environment::read_variables(file, &mut state.findings);
    if let Some(endpoints) = systemd::last_variable(&variables, "ETCD_ENDPOINTS")
        && !endpoints.value.is_empty()
    {
        let client = EtcdClient::new("Calico", &endpoints.value, &endpoints.location);
        state.etcd_clients.push(client);
    }
}

fn check_json_syntax(file: &TextFile, findings: &mut Findings) {
    let Err(error) = serde_json::from_str::<IgnoredAny>(&file.text) else {
        return;
    };

    let last_line = file.text.lines().count();
    let location = file.location(error.line().min(last_line));
    if error.is_eof() {
        findings.add_syntax_error(&location, "the file ends before its closing brace");
    } else {
        findings.add_syntax_error(&location, format!("this is not valid JSON: {error}"));
    }
}

/// Returns each value of `key` in a JSON file that is a string.
///
/// It searches the text and does not parse it, so that it also works on a file with a syntax error.
fn string_values<'a>(file: &'a TextFile, key: &str) -> Vec<&'a str> {
    file.text
        .split(&format!("\"{key}\""))
        .skip(1)
        .filter_map(|after_key| {
            after_key
                .trim_start_matches([':', ' ', '\t', '\r', '\n'])
                .strip_prefix('"')
        })
        .filter_map(|value_and_rest| value_and_rest.split('"').next())
        .collect()
}

/// Returns the value of `network.cni.name` for a `type` in a CNI configuration, if joinwright knows the plugin.
fn cni_name(plugin_type: &str, uses_etcd: bool) -> Option<&'static str> {
    match plugin_type {
        "calico" if uses_etcd => Some("calico-etcd"),
        "calico" => Some("calico"),
        "cilium-cni" => Some("cilium"),
        "flannel" => Some("flannel"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_a_string_is_left_out() {
        let file = TextFile::new("10-calico.conf", r#"{"type": null, "ipam": {"type" : "host-local"}}"#);
        assert_eq!(string_values(&file, "type"), ["host-local"]);
    }
}
