//! `proxy`.

use joinwright_model::Invalid;
use joinwright_model::url::Url;

use crate::yaml::{Either, Field, List, Problems, section, text_values};

section! {
    Typed {
        /// The proxy for http URLs.
        "http" http: Field<ProxyUrl>,
        /// The proxy for https URLs.
        "https" https: Field<ProxyUrl>,
        /// Names, domains, addresses and subnets to reach directly. The cluster's own are added.
        "noProxy" no_proxy: Field<List<Exclusions>>,
    }
}

/// It may hold a login.
#[derive(Debug)]
pub struct ProxyUrl(String);

/// One, or several with commas, as in NO_PROXY.
#[derive(Debug)]
pub struct Exclusions(Vec<String>);

text_values! {
    ProxyUrl: proxy_url => {"type": "string", "pattern": "://"};
    Exclusions: exclusions => {"type": "string"};
}

fn proxy_url(text: &str) -> Result<ProxyUrl, Invalid> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let (login, host) = rest.rsplit_once('@').unwrap_or(("", rest));
    if !login
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-._~%:!$&*+,;=()".contains(c))
    {
        return Err(Invalid::new(
            "the login holds a character that a URL cannot",
            "Encode it with `%`, as %40 for @.",
        ));
    }
    match format!("{scheme}://{host}").parse::<Url>() {
        Ok(url) if url.scheme() != "file" && url.path().len() <= 1 && !host.contains('?') => {
            Ok(ProxyUrl(format!("{}://{}", url.scheme(), rest.trim_end_matches('/'))))
        }
        _ => Err(Invalid::new(
            "this is not a proxy's URL",
            "Write one such as http://proxy.example:3128.",
        )),
    }
}

fn exclusions(text: &str) -> Result<Exclusions, Invalid> {
    let entries: Vec<_> = text
        .split(',')
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(str::to_owned)
        .collect();
    let fits = |entry: &String| {
        let name = entry.strip_prefix("*.").unwrap_or(entry);
        name.chars().all(|c| c.is_ascii_alphanumeric() || ".:/_-[]".contains(c)) && !name.contains("//")
    };
    if entries.iter().all(fits) {
        // Only Go's programs know the star.
        return Ok(Exclusions(
            entries.iter().map(|it| it.trim_start_matches('*').to_owned()).collect(),
        ));
    }
    Err(Invalid::new(
        "NO_PROXY cannot hold this",
        "Write a name, a domain such as .example.org, an address or a subnet.",
    ))
}

#[derive(Debug, Default)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    pub exclusions: Vec<String>,
}

pub fn validate(typed: &Field<Either<ProxyUrl, Typed>>, problems: &mut Problems) -> Option<Proxy> {
    let typed = typed.at()?;
    match &typed.value {
        Either::Short(ProxyUrl(url)) => Some(Proxy {
            http: Some(url.clone()),
            https: Some(url.clone()),
            ..Proxy::default()
        }),
        Either::Long(Typed { http, https, no_proxy }) => {
            if http.is_absent() && https.is_absent() {
                problems.error(&typed.place, "no proxy is named", "Give `http`, `https` or both.");
            } else if https.is_absent() {
                problems.warn(
                    &typed.place,
                    "images and most packages come over https",
                    "Give `https` too.",
                );
            }
            let [http, https] = [http, https].map(|url| url.get().map(|url| url.0.clone()));
            Some(Proxy {
                http,
                https,
                exclusions: no_proxy.items().iter().flat_map(|it| it.0.clone()).collect(),
            })
        }
    }
}
