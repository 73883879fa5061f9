//! Where something is fetched from.

use std::net::IpAddr;
use std::str::FromStr;

use crate::Invalid;
use crate::net::Endpoint;

checked_string! {
    /// It holds no password, and nothing that ends a word in a shell's quotes, TOML, or apt's and dnf's files.
    Url
}

impl Url {
    pub fn scheme(&self) -> &str {
        self.0.split(':').next().unwrap_or_default()
    }

    /// Its host, unless that is a name.
    pub fn address(&self) -> Option<IpAddr> {
        self.0.split(['/', '?']).nth(2)?.parse::<Endpoint>().ok()?.address()
    }

    /// What follows the host, before the query.
    pub fn path(&self) -> &str {
        let rest = self.without_query().split_once("://").map_or("", |(_, rest)| rest);
        rest.find('/').map_or("", |start| &rest[start..])
    }

    /// The query may be a signature.
    pub fn without_query(&self) -> &str {
        self.0.split('?').next().unwrap_or_default()
    }

    /// That of a file in this folder, with the same query.
    pub fn of_file(&self, name: &str) -> String {
        let (folder, query) = self.0.split_at(self.without_query().len());
        format!("{}/{name}{query}", folder.trim_end_matches('/'))
    }
}

impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let advice = "Write one such as https://mirror.example/path.";
        let (scheme, rest) = text
            .split_once("://")
            .ok_or_else(|| Invalid::new("this is not a URL", advice))?;
        let (scheme, host) = (
            scheme.to_ascii_lowercase(),
            rest.split(['/', '?']).next().unwrap_or_default(),
        );
        if host.contains('@') {
            let advice = "Every node's plan is readable. Put the login in the host's own settings.";
            return Err(Invalid::new("this URL holds a login", advice));
        }
        let is_odd = |c: char| !c.is_ascii_graphic() || "\"'`\\<>{}|^#".contains(c);
        if let Some(odd) = rest.chars().find(|c| is_odd(*c)) {
            return Err(Invalid::new(
                format!("a URL cannot hold {odd:?}"),
                "Remove it, or encode it with `%`.",
            ));
        }
        match scheme.as_str() {
            _ if text.len() > 2048 => Err(Invalid::new("the URL is longer than 2048 bytes", "Shorten it.")),
            "http" | "https" if host.parse::<Endpoint>().is_ok() => Ok(Self(format!("{scheme}://{rest}"))),
            "file" if rest.starts_with('/') => Ok(Self(format!("file://{rest}"))),
            _ => Err(Invalid::new("this is not an http, https or file URL", advice)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_goes_before_the_query() {
        let url: Url = "HTTPS://[fd00::1]:8443/a/?sig=x/y".parse().unwrap();
        assert_eq!(
            (url.path(), url.of_file("b").as_str()),
            ("/a/", "https://[fd00::1]:8443/a/b?sig=x/y")
        );
    }

    #[test]
    fn nothing_breaks_out_of_a_word() {
        for bad in [
            "x",
            "ftp://a",
            "http://",
            "http://u:p@a",
            "http://a/b c",
            "http://a/'",
            "http://a/\n",
            "file://a",
        ] {
            assert!(bad.parse::<Url>().is_err(), "{bad:?}");
        }
    }
}
