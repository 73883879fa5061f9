//! Works out which lines of an nftables file are the rules of which chain, so that a rule of joinwright's can be put
//! between them. It follows only braces, quotes and comments, and does not parse the rules.

use crate::firewall::rules::traffic_rule::RULE_COMMENT;

/// The first words of the statements in a chain's block that are settings of the chain, not rules.
const SETTING_KEYWORDS: &[&str] = &["type", "policy", "comment", "flags", "devices", "define"];
/// How many characters of a block's header are kept. Headers are read again for every line, so this bounds the work.
const MAX_HEADER_CHARACTERS: usize = 600;

/// One line of the file.
pub struct Line<'a> {
    /// The whole line, with its line ending.
    pub text: &'a [u8],
    /// The chain, such as `inet filter input`, in whose block this line starts a statement. `None` for other lines.
    pub chain: Option<String>,
    /// The line without quoted text and comments.
    code: String,
}

/// If `line` is a rule of joinwright's, returns its comment, such as `joinwright 0123456789ab`.
pub fn joinwright_comment(line: &[u8]) -> Option<&str> {
    let line = str::from_utf8(line).ok()?.trim_end();
    let (_, comment) = line.strip_suffix('"')?.rsplit_once(" accept comment \"")?;
    let digest = comment.strip_prefix(RULE_COMMENT)?.strip_prefix(' ')?;
    if digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Some(comment)
    } else {
        None
    }
}

/// The path or pattern in each `include` that starts a line of `text`.
pub fn include_patterns(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(include_pattern)
}

fn include_pattern(line: &str) -> Option<&str> {
    let argument = line.trim_start().strip_prefix("include")?.trim_start();
    argument.strip_prefix('"')?.split('"').next()
}

/// Splits `content` into lines, and finds the chain of each.
pub fn parse_lines(content: &[u8]) -> Vec<Line<'_>> {
    // The text before each brace that is still open, outermost first.
    let mut block_headers = Vec::new();
    let mut is_in_quotes = false;
    let mut continues_previous_line = false;
    let mut lines = Vec::new();
    for text in content.split_inclusive(|byte| *byte == b'\n') {
        let is_mid_statement = is_in_quotes || continues_previous_line;
        let code = strip_quotes_and_comment(text, &mut is_in_quotes);
        let starts_statement = !is_mid_statement && !code.is_empty() && !code.starts_with('}');
        let chain = if starts_statement {
            enclosing_chain(&block_headers)
        } else {
            None
        };

        track_blocks(&code, &mut block_headers);
        continues_previous_line = code.ends_with('\\');
        lines.push(Line { text, chain, code });
    }
    lines
}

/// Returns `line` without quoted text and without its comment. `is_in_quotes` carries over from line to line.
fn strip_quotes_and_comment(line: &[u8], is_in_quotes: &mut bool) -> String {
    let mut code = String::new();
    for character in String::from_utf8_lossy(line).chars() {
        match character {
            '"' => *is_in_quotes = !*is_in_quotes,
            _ if *is_in_quotes => {}
            '#' => break,
            _ => code.push(character),
        }
    }
    code.trim().to_owned()
}

/// Updates `block_headers` for the braces that `code` opens and closes.
fn track_blocks(code: &str, block_headers: &mut Vec<String>) {
    for part in code.split_inclusive(['{', '}', ';']) {
        if let Some(header) = part.strip_suffix('{') {
            block_headers.push(header.chars().take(MAX_HEADER_CHARACTERS).collect());
        } else if part.ends_with('}') {
            block_headers.pop();
        }
    }
}

/// The family, table and name of the chain, if the open blocks are exactly a table and a chain.
fn enclosing_chain(block_headers: &[String]) -> Option<String> {
    let [table_header, chain_header] = block_headers else {
        return None;
    };
    let table_words: Vec<_> = table_header.split_whitespace().collect();
    let chain_words: Vec<_> = chain_header.split_whitespace().collect();
    let ["chain", chain] = chain_words[..] else {
        return None;
    };
    match table_words[..] {
        ["table", family, table] => Some(format!("{family} {table} {chain}")),
        ["table", table] => Some(format!("ip {table} {chain}")),
        _ => None,
    }
}

/// The first line of each of the administrator's rules in `chain`, such as `inet filter input`. Returns `None` unless
/// every rule of the chain starts its own line in this file.
pub fn administrators_rules<'a>(content: &'a [u8], chain: &str) -> Option<Vec<&'a [u8]>> {
    let mut rules = Vec::new();
    for line in parse_lines(content) {
        if line.chain.as_deref() != Some(chain) {
            continue;
        }
        let statements = line.code.split(';');
        let first_words: Vec<_> = statements.filter_map(|text| text.split_whitespace().next()).collect();
        let has_only_settings = first_words.iter().all(|word| SETTING_KEYWORDS.contains(word));
        if has_only_settings || joinwright_comment(line.text).is_some() {
            continue;
        }
        // With several statements on a line, or rules in an included file, lines and rules do not correspond.
        if first_words.len() > 1 || first_words == ["include"] {
            return None;
        }
        rules.push(line.text.trim_ascii());
    }
    Some(rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"table inet f { # }
 set s {
 type ipv4_addr
 }
 chain in {
 type filter hook input priority 0; policy drop;
ip saddr {
 192.0.2.1,
 192.0.2.2 } drop

 log prefix "} # " \
 counter
tcp dport 1 accept comment "joinwright 0123456789ab"
 reject;
 }
 chain out {
 accept; drop
 }
}
"#;

    #[test]
    fn the_administrators_rules_are_found_by_their_first_lines() {
        let expected: [&[u8]; 3] = [b"ip saddr {", b"log prefix \"} # \" \\", b"reject;"];
        assert_eq!(administrators_rules(FILE.as_bytes(), "inet f in").unwrap(), expected);
    }

    #[test]
    fn a_chain_with_two_rules_on_one_line_has_no_list_of_lines() {
        assert_eq!(administrators_rules(FILE.as_bytes(), "inet f out"), None);
    }

    #[test]
    fn a_malformed_file_has_no_rules() {
        assert_eq!(administrators_rules(b"}}\xff{\"\n", "inet f in"), Some(Vec::new()));
    }
}
