//! Validated URLs to download from.

use std::net::IpAddr;
use std::str::FromStr;

use crate::InvalidValue;
use crate::net::Endpoint;

const MAX_URL_LENGTH: usize = 2048;

validated_string! {
    /// An http, https or file URL that is safe to write into other files.
    ///
    /// It has no password. It also has no character that could break out of a quoted string in a shell script or in
    /// TOML, or split a word in apt's or dnf's configuration.
    pub struct Url(String);
}

impl Url {
    /// Returns `http`, `https` or `file`.
    pub fn scheme(&self) -> &str {
        self.0.split(':').next().unwrap_or_default()
    }

    /// Returns the host's IP address, or `None` if the host is a DNS name.
    pub fn address(&self) -> Option<IpAddr> {
        // The host follows the two slashes of `://`.
        let host_and_port = self.0.split(['/', '?']).nth(2)?;
        host_and_port.parse::<Endpoint>().ok()?.address()
    }

    /// Returns the part between the host and the query.
    pub fn path(&self) -> &str {
        let Some((_, after_scheme)) = self.without_query().split_once("://") else {
            return "";
        };
        after_scheme.find('/').map_or("", |start| &after_scheme[start..])
    }

    /// Returns the URL without its query, which may be a secret signature.
    pub fn without_query(&self) -> &str {
        self.0.split('?').next().unwrap_or_default()
    }

    /// Treats this URL as a folder, and returns the URL of a file in it. The query is kept.
    pub fn join_file(&self, name: &str) -> String {
        let (folder, query) = self.0.split_at(self.without_query().len());
        format!("{}/{name}{query}", folder.trim_end_matches('/'))
    }
}

impl FromStr for Url {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let advice = "Write one such as https://mirror.example/path.";
        let Some((scheme, after_scheme)) = text.split_once("://") else {
            return Err(InvalidValue::new("this is not a URL", advice));
        };

        let host = after_scheme.split(['/', '?']).next().unwrap_or_default();
        if host.contains('@') {
            return Err(InvalidValue::new(
                "this URL contains a user name or password",
                "Remove it, because a bundle's node.json is not secret. Configure the login on each host instead.",
            ));
        }
        if let Some(character) = after_scheme.chars().find(|character| is_forbidden(*character)) {
            return Err(InvalidValue::new(
                format!("a URL cannot contain {character:?}"),
                "Remove it, or encode it with `%`.",
            ));
        }
        if text.len() > MAX_URL_LENGTH {
            let problem = format!("the URL is longer than {MAX_URL_LENGTH} bytes");
            return Err(InvalidValue::new(problem, "Shorten it."));
        }

        let scheme = scheme.to_ascii_lowercase();
        let is_valid = match scheme.as_str() {
            "http" | "https" => host.parse::<Endpoint>().is_ok(),
            "file" => after_scheme.starts_with('/'),
            _ => false,
        };
        if !is_valid {
            return Err(InvalidValue::new("this is not an http, https or file URL", advice));
        }
        Ok(Self(format!("{scheme}://{after_scheme}")))
    }
}

fn is_forbidden(character: char) -> bool {
    !character.is_ascii_graphic() || "\"'`\\<>{}|^#".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_is_inserted_before_the_query() {
        let url: Url = "HTTPS://[fd00::1]:8443/a/?sig=x/y".parse().unwrap();
        assert_eq!(url.path(), "/a/");
        assert_eq!(url.join_file("b"), "https://[fd00::1]:8443/a/b?sig=x/y");
    }

    #[test]
    fn malformed_and_unsafe_urls_are_rejected() {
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
