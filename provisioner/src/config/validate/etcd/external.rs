//! Validates the endpoints and certificates of an external etcd.

use crate::config::cluster::Etcd;
use crate::config::parsed;
use crate::config::validate::duplicates::report_duplicates;
use crate::yaml::{Located, Problems};

/// Returns the settings for `etcd.mode: external`.
pub fn validate(section: &Located<parsed::Etcd>, problems: &mut Problems) -> Option<Etcd> {
    check_required_keys(section, problems);
    check_endpoints(section, problems);

    let mut endpoints = section.endpoints.get()?.values();
    endpoints.sort();
    Some(Etcd::External {
        endpoints,
        ca: section.ca_file.get().cloned(),
        cert: section.cert_file.get().cloned(),
        key: section.key_file.get().cloned(),
    })
}

fn check_required_keys(section: &Located<parsed::Etcd>, problems: &mut Problems) {
    let mut report_missing = |key: &str, message: &str| {
        problems.add_error(&section.location.for_missing_key(key), message, format!("Add `{key}`."));
    };

    if section.endpoints.is_absent() || section.endpoints.get().is_some_and(|list| list.is_empty_in_file()) {
        report_missing("endpoints", "an external etcd needs its client URLs");
    }
    if section.cert_file.is_set() && section.key_file.is_absent() {
        report_missing("keyFile", "a client certificate needs its key");
    }
    if section.key_file.is_set() && section.cert_file.is_absent() {
        report_missing("certFile", "a client key needs its certificate");
    }
    if section.ca_file.is_absent() && uses_tls(section) {
        report_missing("caFile", "etcd's certificate cannot be verified without its CA");
    }
}

fn check_endpoints(section: &parsed::Etcd, problems: &mut Problems) {
    let urls = section.endpoints.items();
    let located_urls = urls.iter().map(|url| (&url.value, &url.location));
    report_duplicates(located_urls, "URL", "List each member once.", problems);

    let uses_tls = uses_tls(section);
    for http_url in urls.iter().filter(|url| !url.tls) {
        if uses_tls {
            problems.add_error(
                &http_url.location,
                "plain HTTP cannot be mixed with TLS",
                "Use https for every member.",
            );
        } else {
            problems.add_warning(
                &http_url.location,
                "without TLS, anyone who can reach this can read every Secret",
                "Use https.",
            );
        }
    }
}

/// Whether the section has an https endpoint, a client certificate or a CA.
fn uses_tls(section: &parsed::Etcd) -> bool {
    section.endpoints.items().iter().any(|url| url.tls) || section.cert_file.is_set() || section.ca_file.is_set()
}
