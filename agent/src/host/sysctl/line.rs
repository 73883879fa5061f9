//! Parses one line of a sysctl file, such as `net.ipv4.ip_forward = 1`.

use std::fmt;

use joinwright_model::text_file::FileLocation;

use super::keys::to_proc_sys_path;

/// One sysctl setting, and where it comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SysctlLine {
    /// The path below /proc/sys. It may be a shell pattern.
    pub key: String,
    /// `None` for a line of the form `-key`, which sets nothing and only excludes the key from patterns.
    pub value: Option<String>,
    pub location: FileLocation,
    /// The symlink in sysctl.d that points to the line's file, if there is one.
    pub symlink: Option<String>,
    /// The setting with its key spelled as in the file, for messages.
    pub text: String,
}

impl SysctlLine {
    /// Parses `key = value`, `-key = value` (for which a failure to set the key is ignored) or `-key`.
    pub fn parse(text: &str, location: FileLocation) -> Option<Self> {
        let setting = text.strip_prefix('-').unwrap_or(text);
        let (name, value) = match setting.split_once('=') {
            Some((name, value)) => (name.trim_ascii(), Some(value.trim_ascii())),
            None if text.starts_with('-') => (setting.trim_ascii(), None),
            None => return None,
        };
        Some(Self {
            key: to_proc_sys_path(name),
            value: value.map(str::to_owned),
            location,
            symlink: None,
            text: format!("{name} = {}", value.unwrap_or_default()),
        })
    }

    /// Returns the value as a number without its sign, or `None` if there is no value or the kernel would reject it.
    pub(super) fn number(&self) -> Option<i32> {
        parse_kernel_integer(self.value.as_deref()?)
    }

    pub(super) fn is_pattern(&self) -> bool {
        self.key.contains(['*', '?', '['])
    }

    /// Whether the key is spelled with an extra separator, as in `/net//ipv4/ip_forward`.
    pub(super) fn has_extra_separators(&self) -> bool {
        let spelled_key = self.text.split(" = ").next().unwrap_or_default();
        // `key` has no extra separators, so the lengths differ if the spelled key has any.
        spelled_key.len() != self.key.len()
    }

    /// Whether the line sets only one kind of value, so that commenting it out affects no other setting.
    ///
    /// The key may have a wildcard for the interface, but not for the IP family or in its last component.
    pub fn affects_one_setting(&self) -> bool {
        const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

        let setting_name = self.key.rsplit('/').next().unwrap_or_default();
        let family = self.key.split('/').nth(1).unwrap_or_default();
        !setting_name.contains(WILDCARDS) && !family.contains(WILDCARDS)
    }
}

impl fmt::Display for SysctlLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.symlink {
            Some(symlink) => write!(formatter, "{} (linked as {symlink}) sets {}", self.location, self.text),
            None => write!(formatter, "{} sets {}", self.location, self.text),
        }
    }
}

/// Parses a decimal, octal or hexadecimal integer as the kernel does, but drops a minus sign.
///
/// Anything after white space is ignored. Any other extra character makes the value invalid.
fn parse_kernel_integer(value: &str) -> Option<i32> {
    let word = value.split([' ', '\t']).next()?;
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let (digits, radix) = match unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")) {
        Some(hex_digits) => (hex_digits, 16),
        None if unsigned.starts_with('0') => (unsigned, 8),
        None => (unsigned, 10),
    };
    // `from_str_radix` would accept a sign here, and the kernel does not.
    if digits.starts_with(['+', '-']) {
        return None;
    }
    i32::from_str_radix(digits, radix).ok()
}
