//! Validates the `proxy` section.

use crate::config::cluster::Proxy;
use crate::config::parsed::{self, ProxyUrl};
use crate::yaml::{Field, Problems, ShortOrLong};

/// Returns the proxy settings, or `None` if the cluster uses no proxy.
pub fn validate(field: &Field<ShortOrLong<ProxyUrl, parsed::Proxy>>, problems: &mut Problems) -> Option<Proxy> {
    let proxy = field.located()?;
    let section = match &proxy.value {
        ShortOrLong::Long(section) => section,
        ShortOrLong::Short(ProxyUrl(url)) => {
            return Some(Proxy {
                http: Some(url.clone()),
                https: Some(url.clone()),
                no_proxy: Vec::new(),
            });
        }
    };

    if section.http.is_absent() && section.https.is_absent() {
        problems.add_error(&proxy.location, "no proxy URL is set", "Set `http`, `https` or both.");
    } else if section.https.is_absent() {
        problems.add_warning(
            &proxy.location,
            "no proxy is set for https, which images and most packages use",
            "Set `https` too.",
        );
    }

    let no_proxy = section.no_proxy.items().iter().flat_map(|entries| entries.0.clone());
    Some(Proxy {
        http: section.http.get().map(|url| url.0.clone()),
        https: section.https.get().map(|url| url.0.clone()),
        no_proxy: no_proxy.collect(),
    })
}
