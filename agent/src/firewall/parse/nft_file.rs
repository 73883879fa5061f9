//! Which lines of an nftables file are the rules of which chain, so that one of ours can go between them.

use crate::firewall::rules::opening::COMMENT;

/// One line of the file.
pub struct Line<'a> {
    /// With its line ending.
    pub text: &'a [u8],
    /// Such as `inet filter input`, if the line starts a statement in that chain's block.
    pub chain: Option<String>,
    /// Without quoted text and comments.
    code: String,
}

/// The comment of a line that is a rule of ours.
pub fn our_comment(line: &[u8]) -> Option<&str> {
    let (_, comment) = str::from_utf8(line)
        .ok()?
        .trim_end()
        .strip_suffix('"')?
        .rsplit_once(" accept comment \"")?;
    let digest = comment.strip_prefix(COMMENT)?.strip_prefix(' ')?;
    digest.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(comment)
}

/// The name or pattern in each `include` that starts a line.
pub fn includes(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        line.trim_start()
            .strip_prefix("include")?
            .trim_start()
            .strip_prefix('"')?
            .split('"')
            .next()
    })
}

fn code_of(line: &[u8], is_quoted: &mut bool) -> String {
    let mut code = String::new();
    for character in String::from_utf8_lossy(line).chars() {
        match character {
            '"' => *is_quoted = !*is_quoted,
            _ if *is_quoted => {}
            '#' => break,
            _ => code.push(character),
        }
    }
    code.trim().to_owned()
}

pub fn lines(content: &[u8]) -> Vec<Line<'_>> {
    // The words before each brace that is open.
    let mut blocks = Vec::<String>::new();
    let mut is_quoted = false;
    let mut is_continued = false;
    let mut lines = Vec::new();
    for text in content.split_inclusive(|byte| *byte == b'\n') {
        let starts_statement = !is_quoted && !is_continued;
        let code = code_of(text, &mut is_quoted);
        let headers: Vec<Vec<_>> = blocks
            .iter()
            .take(3)
            .map(|header| header.split_whitespace().collect())
            .collect();
        let chain = match headers.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            _ if !starts_statement || code.is_empty() || code.starts_with('}') => None,
            [["table", family, table], ["chain", chain]] => Some(format!("{family} {table} {chain}")),
            [["table", table], ["chain", chain]] => Some(format!("ip {table} {chain}")),
            _ => None,
        };
        for part in code.split_inclusive(['{', '}', ';']) {
            if let Some(header) = part.strip_suffix('{') {
                blocks.push(header.chars().take(600).collect());
            } else if part.ends_with('}') {
                blocks.pop();
            }
        }
        is_continued = code.ends_with('\\');
        lines.push(Line { text, chain, code });
    }
    lines
}

/// The owner's rules in a chain, each by its first line. `None` unless each rule starts a line of this file.
pub fn rules_of<'a>(content: &'a [u8], chain: &str) -> Option<Vec<&'a [u8]>> {
    let mut rules = Vec::new();
    for line in lines(content)
        .iter()
        .filter(|line| line.chain.as_deref() == Some(chain))
    {
        let statements: Vec<_> = line
            .code
            .split(';')
            .filter_map(|it| it.split_whitespace().next())
            .collect();
        let is_setting = |word: &&str| ["type", "policy", "comment", "flags", "devices", "define"].contains(word);
        match statements[..] {
            _ if statements.iter().all(is_setting) || our_comment(line.text).is_some() => {}
            [first] if first != "include" => rules.push(line.text.trim_ascii()),
            _ => return None,
        }
    }
    Some(rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chains_rules_are_found_by_their_first_lines() {
        let text = "table inet f { # }\n set s {\n type ipv4_addr\n }\n chain in {\n type filter hook input priority 0; policy drop;\n\
                    ip saddr {\n 192.0.2.1,\n 192.0.2.2 } drop\n\n log prefix \"} # \" \\\n counter\n\
                    tcp dport 1 accept comment \"joinwright 0123456789ab\"\n reject;\n }\n chain out {\n accept; drop\n }\n}\n";
        let wanted: [&[u8]; 3] = [b"ip saddr {", b"log prefix \"} # \" \\", b"reject;"];
        assert_eq!(rules_of(text.as_bytes(), "inet f in").unwrap(), wanted);
        assert_eq!(rules_of(text.as_bytes(), "inet f out"), None);
        assert_eq!(rules_of(b"}}\xff{\"\n", "inet f in"), Some(Vec::new()));
    }
}
