//! Parses the files that `EnvironmentFile=` names. They look like shell scripts, but follow systemd's own rules.

use std::iter::Peekable;
use std::str::Chars;

use super::unit::Setting;
use crate::text_file::TextFile;

/// Returns the variables in an environment file. Lines without `=` or with an invalid name are skipped.
pub fn parse_environment_file(file: &TextFile) -> Vec<Setting> {
    let mut scanner = Scanner {
        characters: file.text.chars().peekable(),
        line_number: 1,
    };
    let mut variables = Vec::new();
    loop {
        scanner.take_while(|character| character.is_ascii_whitespace());
        let location = file.location(scanner.line_number);
        match scanner.characters.peek() {
            None => return variables,
            Some('#' | ';') => {
                scanner.take_while(|character| character != '\n');
            }
            Some(_) => {
                if let Some((name, value)) = scanner.read_assignment()
                    && is_variable_name(&name)
                {
                    variables.push(Setting::variable(name, value, &location));
                }
            }
        }
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn is_line_break(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

/// Reads an environment file character by character, and counts its lines.
struct Scanner<'a> {
    characters: Peekable<Chars<'a>>,
    /// The line of the next character.
    line_number: usize,
}

impl Scanner<'_> {
    fn next_if(&mut self, predicate: impl Fn(char) -> bool) -> Option<char> {
        let character = self.characters.next_if(|character| predicate(*character))?;
        if character == '\n' {
            self.line_number += 1;
        }
        Some(character)
    }

    fn next(&mut self) -> Option<char> {
        self.next_if(|_| true)
    }

    fn take_while(&mut self, predicate: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.next_if(&predicate)).collect()
    }

    /// Reads `NAME=VALUE`. If the line has no `=`, skips it and returns `None`.
    fn read_assignment(&mut self) -> Option<(String, String)> {
        let name = self.take_while(|character| !matches!(character, '=' | '\n'));
        if self.next() != Some('=') {
            return None;
        }
        Some((name.trim_ascii_end().to_owned(), self.read_value()))
    }

    /// Reads any number of quoted strings, and then the rest of the line, in which quotes are ordinary characters.
    fn read_value(&mut self) -> String {
        let mut value = String::new();
        loop {
            self.take_while(|character| matches!(character, ' ' | '\t'));
            match self.next_if(|character| matches!(character, '"' | '\'')) {
                Some('"') => value += &self.read_double_quoted(),
                Some(_) => value += &self.read_single_quoted(),
                None => return value + &self.read_unquoted(),
            }
        }
    }

    /// Reads up to and including the closing `'`. A backslash is an ordinary character here.
    fn read_single_quoted(&mut self) -> String {
        let text = self.take_while(|character| character != '\'');
        self.next();
        text
    }

    /// Reads up to and including the closing `"`. A backslash escapes the same characters as in a shell.
    fn read_double_quoted(&mut self) -> String {
        let mut text = String::new();
        while let Some(character) = self.next() {
            match character {
                '"' => break,
                '\\' => match self.next() {
                    None | Some('\n') => {}
                    Some(escaped @ ('"' | '\\' | '`' | '$')) => text.push(escaped),
                    Some(other) => text.extend(['\\', other]),
                },
                _ => text.push(character),
            }
        }
        text
    }

    /// Reads the rest of the line, and drops trailing white space that is not escaped.
    ///
    /// A backslash escapes the next character, or continues the value on the next line.
    fn read_unquoted(&mut self) -> String {
        let mut text = String::new();
        let mut trimmed_length = 0;
        while let Some(character) = self.next_if(|character| !is_line_break(character)) {
            if character != '\\' {
                text.push(character);
            } else if let Some(escaped) = self.next()
                && !is_line_break(escaped)
            {
                text.push(escaped);
            }

            if !character.is_ascii_whitespace() {
                trimmed_length = text.len();
            }
        }
        text.truncate(trimmed_length);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::super::unit::describe_settings;
    use super::*;

    #[test]
    fn quotes_and_comments_follow_systemd_and_not_the_shell() {
        let text =
            "# c\nA=1 # kept\r\n B = \"x \\\"y\\\" \\n\" \nC='a\nb\\'\nexport D=1\nE=a\\\nb \nF=a\"b\"\n1A=x\nG=";
        let expected = [
            "2 A=1 # kept",
            "3 B=x \"y\" \\n",
            "4 C=a\nb\\",
            "7 E=ab",
            "9 F=a\"b\"",
            "11 G=",
        ];
        let variables = parse_environment_file(&TextFile::new("f", text));
        assert_eq!(describe_settings(&variables), expected);
    }
}
