//! The `proxy` section of the cluster file.

use joinwright_model::InvalidValue;
use joinwright_model::url::Url;

use crate::yaml::{Field, List, impl_scalars, sections};

sections! {
    /// The long form of `proxy`.
    Proxy {
        /// The proxy for http URLs.
        "http" http: Field<ProxyUrl>,
        /// The proxy for https URLs.
        "https" https: Field<ProxyUrl>,
        /// Names, domains, addresses and subnets to reach without the proxy. The cluster's own are always added.
        "noProxy" no_proxy: Field<List<NoProxyEntries>>,
    }
}

/// The URL of a proxy. Unlike a `Url`, it may contain a user name and password.
#[derive(Debug)]
pub struct ProxyUrl(pub String);

/// The entries in one item of `noProxy`. An item may have several, separated by commas as in NO_PROXY.
#[derive(Debug)]
pub struct NoProxyEntries(pub Vec<String>);

impl_scalars! {
    ProxyUrl: parse_proxy_url => {"type": "string", "pattern": "://"};
    NoProxyEntries: parse_no_proxy_entries => {"type": "string"};
}

fn parse_proxy_url(text: &str) -> Result<ProxyUrl, InvalidValue> {
    let (scheme, after_scheme) = text.split_once("://").unwrap_or(("", text));
    let (credentials, host) = after_scheme.rsplit_once('@').unwrap_or(("", after_scheme));

    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~%:!$&*+,;=()".contains(c);
    if !credentials.chars().all(is_allowed) {
        return Err(InvalidValue::new(
            "the user name or password has a character that is not allowed in a URL",
            "Percent-encode the character, such as %40 for @.",
        ));
    }

    // `Url` rejects credentials, so the URL is checked without them. It may have no query, and no path other than `/`.
    match format!("{scheme}://{host}").parse::<Url>() {
        Ok(url) if url.scheme() != "file" && url.path().len() <= 1 && !host.contains('?') => {
            let after_scheme = after_scheme.trim_end_matches('/');
            Ok(ProxyUrl(format!("{}://{after_scheme}", url.scheme())))
        }
        _ => Err(InvalidValue::new(
            "this is not a proxy's URL",
            "Write one such as http://proxy.example:3128.",
        )),
    }
}

fn parse_no_proxy_entries(text: &str) -> Result<NoProxyEntries, InvalidValue> {
    let mut entries = Vec::new();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        if !is_no_proxy_entry(entry) {
            return Err(InvalidValue::new(
                "this is not a valid entry for NO_PROXY",
                "Write a name, a domain such as .example.org, an address or a subnet.",
            ));
        }
        // Only Go programs understand `*.example.org`, so it becomes `.example.org`.
        entries.push(entry.trim_start_matches('*').to_owned());
    }
    Ok(NoProxyEntries(entries))
}

fn is_no_proxy_entry(entry: &str) -> bool {
    let name = entry.strip_prefix("*.").unwrap_or(entry);
    name.chars().all(|c| c.is_ascii_alphanumeric() || ".:/_-[]".contains(c)) && !name.contains("//")
}
