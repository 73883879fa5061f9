//! systemd's quoting rules: splits a value into words, and quotes text so that systemd reads it back unchanged.

/// Splits text at white space that is outside quotes, and removes the quotes and backslash escapes.
pub fn split_words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    // This is `None` between words. An empty string is a word, as in `""`.
    let mut current_word: Option<String> = None;
    let mut open_quote = None;

    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character.is_ascii_whitespace() && open_quote.is_none() {
            if let Some(word) = current_word.take() {
                words.push(word);
            }
            continue;
        }

        let word = current_word.get_or_insert_default();
        match character {
            '\\' => word.extend(characters.next()),
            '"' | '\'' if open_quote.is_none() => open_quote = Some(character),
            _ if open_quote == Some(character) => open_quote = None,
            _ => word.push(character),
        }
    }

    if let Some(word) = current_word {
        words.push(word);
    }
    words
}

/// Quotes a value for an environment file.
///
/// A value that needs no quotes gets none, because `docker --env-file` would treat them as part of the value.
pub fn quote_environment_value(text: &str) -> String {
    if needs_quotes(text) {
        double_quote(text, &['"', '\\', '`', '$'])
    } else {
        text.to_owned()
    }
}

/// Quotes text as one word of a list in a unit file.
pub fn quote_unit_word(text: &str) -> String {
    if needs_quotes(text) {
        double_quote(&text.replace('%', "%%"), &['"', '\\'])
    } else {
        text.to_owned()
    }
}

fn needs_quotes(text: &str) -> bool {
    text.contains(|c: char| !c.is_ascii_alphanumeric() && !"_-./:,=[]".contains(c))
}

/// Puts text in double quotes, with a backslash before each character that is in `to_escape`.
fn double_quote(text: &str, to_escape: &[char]) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        if to_escape.contains(&character) {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted.push('"');
    quoted
}
