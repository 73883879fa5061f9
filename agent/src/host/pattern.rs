//! Matches names against shell patterns, such as `cali*` or `net/ipv4/conf/{all,lo}/forwarding`.

/// The most pairs of braces that are expanded, because each multiplies the work. In a pattern with more opening braces,
/// all braces are ordinary characters.
const MAX_BRACES: usize = 4;

/// Whether `name` matches a shell pattern, in which `*` does not match a slash and `{a,b}` lists alternatives.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    match BraceGroup::find(pattern) {
        Some(group) => group.any_alternative_matches(name),
        None => matches_glob(pattern, name),
    }
}

/// A pattern that is split at one pair of braces: `prefix{alternatives}suffix`.
struct BraceGroup<'a> {
    prefix: &'a str,
    /// Separated by commas.
    alternatives: &'a str,
    suffix: &'a str,
}

impl<'a> BraceGroup<'a> {
    /// Finds the pair of braces that closes first, which is the innermost if they are nested.
    fn find(pattern: &'a str) -> Option<Self> {
        let (before_closing_brace, suffix) = pattern.split_once('}')?;
        let (prefix, alternatives) = before_closing_brace.rsplit_once('{')?;
        if pattern.matches('{').count() > MAX_BRACES {
            return None;
        }
        Some(Self {
            prefix,
            alternatives,
            suffix,
        })
    }

    fn any_alternative_matches(&self, name: &str) -> bool {
        self.alternatives
            .split(',')
            .any(|alternative| matches_pattern(&format!("{}{alternative}{}", self.prefix, self.suffix), name))
    }
}

/// Matches a pattern that has no braces to expand. An invalid pattern matches nothing.
fn matches_glob(pattern: &str, name: &str) -> bool {
    // The glob crate negates a character class only with `!`, and gives `**` a meaning that the shell does not.
    let mut pattern = pattern.replace("[^", "[!");
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    glob::Pattern::new(&pattern).is_ok_and(|pattern| pattern.matches_with(name, options))
}
