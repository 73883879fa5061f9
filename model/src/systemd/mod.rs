//! systemd's file formats, read as systemd reads them, and quoted for it.

use std::iter::Peekable;
use std::str::Chars;

use crate::text_file::{Located, Place, TextFile};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// Empty in an environment file.
    pub section: String,
    pub key: String,
    pub value: String,
    pub place: Place,
}

/// The settings of a unit, or of any other file with sections.
pub fn settings(file: &TextFile) -> Vec<Setting> {
    let (mut found, mut section) = (Vec::new(), String::new());
    let mut lines = file
        .text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim_ascii)
        .zip(1..);
    let is_comment = |line: &str| line.starts_with(['#', ';']);
    while let Some((first, number)) = lines.find(|(line, _)| !is_comment(line)) {
        let mut line = first.to_owned();
        while line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            line.pop();
            line.push(' ');
            line += lines.find(|(line, _)| !is_comment(line)).map_or("", |(line, _)| line);
        }
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.to_owned();
        } else if let Some((key, value)) = line.split_once('=') {
            let (key, value) = (key.trim_ascii().to_owned(), value.trim_ascii().to_owned());
            found.push(Setting {
                section: section.clone(),
                key,
                value,
                place: file.place(number),
            });
        }
    }
    found
}

/// The setting that counts, where the last one does.
pub fn last<'a>(settings: &'a [Setting], section: &str, key: &str) -> Option<&'a Setting> {
    settings
        .iter()
        .rfind(|setting| setting.section == section && setting.key == key)
}

/// The settings that count, where each adds to a list and an empty one clears it.
pub fn list<'a>(settings: &'a [Setting], section: &str, key: &str) -> Vec<&'a Setting> {
    let mut all: Vec<_> = settings
        .iter()
        .filter(|setting| setting.section == section && setting.key == key)
        .collect();
    all.split_off(
        all.iter()
            .rposition(|setting| setting.value.is_empty())
            .map_or(0, |cleared| cleared + 1),
    )
}

pub fn boolean(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

/// Splits at white space outside quotes.
pub fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => word.get_or_insert_default().extend(characters.next()),
            ('"' | '\'', None) => {
                word.get_or_insert_default();
                quote = Some(character);
            }
            (_, Some(open)) if character == open => quote = None,
            (_, None) if character.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}

/// The variables of the `Environment=` lines among a service's settings.
pub fn environment(settings: &[Setting]) -> Vec<Setting> {
    let lines = list(settings, "Service", "Environment").into_iter();
    let assignments = lines.flat_map(|line| words(&line.value).into_iter().map(move |word| (word, &line.place)));
    let variable = |(word, place): (String, &Place)| {
        let (key, value) = word.split_once('=')?;
        Some(Setting {
            section: String::new(),
            key: key.into(),
            value: value.replace("%%", "%"),
            place: place.clone(),
        })
    };
    assignments.filter_map(variable).collect()
}

/// A service's variables; of two with one name, the later counts. `files` reads those of one `EnvironmentFile=`.
pub fn variables<E>(
    settings: &[Setting],
    mut files: impl FnMut(&Setting) -> Result<Vec<TextFile>, E>,
) -> Result<Vec<Setting>, E> {
    let mut variables = environment(settings);
    for line in list(settings, "Service", "EnvironmentFile") {
        variables.extend(files(line)?.iter().flat_map(environment_file));
    }
    let unset: Vec<_> = list(settings, "Service", "UnsetEnvironment")
        .iter()
        .flat_map(|line| words(&line.value))
        .collect();
    variables.retain(|it| !unset.contains(&it.key) && !unset.contains(&format!("{}={}", it.key, it.value)));
    Ok(variables)
}

/// The value of a command's last `--name=value` or `--name value`.
pub fn flag<'a, W: AsRef<str>>(command: &'a [W], name: &str) -> Option<(&'a str, &'a W)> {
    command.iter().enumerate().rev().find_map(|(index, word)| {
        match word
            .as_ref()
            .strip_prefix('-')?
            .trim_start_matches('-')
            .strip_prefix(name)?
        {
            "" => Some((command.get(index + 1)?.as_ref(), word)),
            rest => Some((rest.strip_prefix('=')?, word)),
        }
    })
}

/// Replaces the specifiers that stand for the unit's or the host's name. `%%` stays, for whoever reads the value.
pub fn with_specifiers(value: &str, unit: &str, host_name: &str) -> String {
    let stem = unit.rsplit_once('.').map_or(unit, |(stem, _)| stem);
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let short = host_name.split('.').next().unwrap_or_default();
    let known = [
        ("%n", unit),
        ("%N", stem),
        ("%p", prefix),
        ("%i", instance),
        ("%H", host_name),
        ("%l", short),
    ];
    let expand = |part: &str| {
        known
            .iter()
            .fold(part.to_owned(), |part, (name, text)| part.replace(name, text))
    };
    crate::join(value.split("%%").map(expand), "%%")
}

/// Stands in a command for a variable whose value is not known. No real command can hold a NUL.
pub const UNKNOWN: &str = "\0";

/// Replaces each `${NAME}` within a word, with `unset` if there is no such variable.
fn with_variables(word: &str, variables: &[Setting], unset: &str) -> String {
    let expand = |part: &str| {
        let mut pieces = part.split("${");
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |done, piece| match piece.split_once('}') {
            Some((name, rest)) => done + last(variables, "", name).map_or(unset, |variable| &variable.value) + rest,
            None => done + "${" + piece,
        })
    };
    crate::join(word.split("$$").map(expand), "$")
}

/// A service's command. A word that comes from `$NAME` has that variable's place.
pub fn command(settings: &[Setting], variables: &[Setting]) -> Vec<Located> {
    expand_command(settings, variables, "")
}

/// As `command`, where an environment file could not be read: an unset `${NAME}` becomes `UNKNOWN`.
pub fn partial_command(settings: &[Setting], variables: &[Setting]) -> Vec<Located> {
    expand_command(settings, variables, UNKNOWN)
}

fn expand_command(settings: &[Setting], variables: &[Setting], unset: &str) -> Vec<Located> {
    let Some(line) = last(settings, "Service", "ExecStart") else {
        return Vec::new();
    };
    let at = |place: &Place, text| Located {
        text,
        place: place.clone(),
    };
    let expand = |word: String| match word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) {
        Some(name) => last(variables, "", name).map_or(Vec::new(), |variable| {
            words(&variable.value)
                .into_iter()
                .map(|text| at(&variable.place, text))
                .collect()
        }),
        None => vec![at(&line.place, with_variables(&word, variables, unset))],
    };
    words(&line.value.replace("%%", "%"))
        .into_iter()
        .flat_map(expand)
        .collect()
}

struct Cursor<'a> {
    characters: Peekable<Chars<'a>>,
    line: usize,
}

impl Cursor<'_> {
    fn next_if(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        let character = self.characters.next_if(|character| wanted(*character))?;
        self.line += usize::from(character == '\n');
        Some(character)
    }

    fn next(&mut self) -> Option<char> {
        self.next_if(|_| true)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.next_if(&wanted)).collect()
    }

    fn double_quoted(&mut self, value: &mut String) {
        while let Some(character) = self.next().filter(|character| *character != '"') {
            match (character == '\\').then(|| self.next()) {
                None => value.push(character),
                Some(None | Some('\n')) => {}
                Some(Some(escaped @ ('"' | '\\' | '`' | '$'))) => value.push(escaped),
                Some(Some(other)) => value.extend(['\\', other]),
            }
        }
    }

    /// Quotes count only before the first bare character.
    fn value(&mut self) -> String {
        let mut value = String::new();
        loop {
            self.take_while(|character| matches!(character, ' ' | '\t'));
            match self.next_if(|character| matches!(character, '"' | '\'')) {
                Some('"') => self.double_quoted(&mut value),
                Some(_) => {
                    value += &self.take_while(|character| character != '\'');
                    self.next();
                }
                None => break,
            }
        }
        let mut length = value.len();
        let is_in_line = |character| !matches!(character, '\n' | '\r');
        while let Some(character) = self.next_if(is_in_line) {
            value.extend(if character == '\\' {
                self.next().filter(|next| is_in_line(*next))
            } else {
                Some(character)
            });
            if !character.is_ascii_whitespace() {
                length = value.len();
            }
        }
        value.truncate(length);
        value
    }
}

/// The variables of an `EnvironmentFile=`, which is not a shell script.
pub fn environment_file(file: &TextFile) -> Vec<Setting> {
    let mut cursor = Cursor {
        characters: file.text.chars().peekable(),
        line: 1,
    };
    let mut variables = Vec::new();
    loop {
        cursor.take_while(|character| character.is_ascii_whitespace());
        let place = file.place(cursor.line);
        match cursor.characters.peek() {
            None => return variables,
            Some('#' | ';') => drop(cursor.take_while(|character| character != '\n')),
            Some(_) => {
                let key = cursor
                    .take_while(|character| !matches!(character, '=' | '\n'))
                    .trim_ascii_end()
                    .to_owned();
                if cursor.next() == Some('=') {
                    let value = cursor.value();
                    let is_name = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                    if is_name && key.starts_with(|c: char| !c.is_ascii_digit()) {
                        variables.push(Setting {
                            section: String::new(),
                            key,
                            value,
                            place,
                        });
                    }
                }
            }
        }
    }
}

fn is_plain(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-./:,=[]".contains(c))
}

fn quote(text: &str, escaped: &[char]) -> String {
    let inner: String = text
        .chars()
        .flat_map(|c| escaped.contains(&c).then_some('\\').into_iter().chain([c]))
        .collect();
    format!("\"{inner}\"")
}

/// For systemd's EnvironmentFile. Plain values stay bare, because `docker --env-file` would keep the quotes.
pub fn environment_value(text: &str) -> String {
    if is_plain(text) {
        text.to_owned()
    } else {
        quote(text, &['"', '\\', '`', '$'])
    }
}

/// One word of a list in a unit file.
pub fn unit_word(text: &str) -> String {
    if is_plain(text) {
        text.to_owned()
    } else {
        quote(&text.replace('%', "%%"), &['"', '\\'])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(settings: &[Setting]) -> Vec<String> {
        settings
            .iter()
            .map(|setting| format!("{} {}={}", setting.place.line, setting.key, setting.value))
            .collect()
    }

    #[test]
    fn an_environment_file_is_not_shell() {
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
        assert_eq!(shown(&environment_file(&TextFile::new("f", text))), expected);
    }

    #[test]
    fn a_command_expands_variables_as_systemd_does() {
        let unit = settings(&TextFile::new(
            "u",
            "[Service]\nExecStart=x $A --b=${A}! $NONE ${NONE} $$A 5%%",
        ));
        let command = command(&unit, &environment_file(&TextFile::new("e", "A=1 2")));
        let shown: Vec<_> = command
            .iter()
            .map(|word| format!("{} {}", word.place, word.text))
            .collect();
        assert_eq!(
            shown,
            ["u:2 x", "e:1 1", "e:1 2", "u:2 --b=1 2!", "u:2 ", "u:2 $A", "u:2 5%"]
        );
        assert_eq!(with_specifiers("/%p/%l/%%H", "etcd.service", "a.b"), "/etcd/a/%%H");
    }

    #[test]
    fn environment_lines_continue_quote_and_clear() {
        let text = "[Unit]\nEnvironment=U=1\n[Service]\nEnvironment=OLD=1\nEnvironment=\n\
                    Environment=\"A=x y\" \\\n# comment\n  B='50%%'\n;Environment=C=1\n";
        assert_eq!(
            shown(&environment(&settings(&TextFile::new("f", text)))),
            ["6 A=x y", "6 B=50%"]
        );
    }
}
