//! Infers the type of an unquoted YAML scalar, as the programs that read the rendered files would.

use joinwright_model::net::parse_decimal;
use serde_yaml::Value as Yaml;

/// Converts an unquoted scalar to a boolean (by YAML 1.1's rules) or to a plain decimal number. Anything else stays a
/// string.
pub fn infer_scalar(text: &str) -> Yaml {
    if let Some(boolean) = parse_bool(text) {
        return boolean.into();
    }
    if let Some(integer) = parse_decimal::<i64>(text) {
        return integer.into();
    }
    if is_decimal_fraction(text)
        && let Ok(float) = text.parse::<f64>()
    {
        return float.into();
    }
    text.into()
}

/// Parses true, yes, on, false, no or off, in any case.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Whether `text` is an integer, a dot and one or more digits, such as `0.90`.
fn is_decimal_fraction(text: &str) -> bool {
    let Some((integer, decimals)) = text.split_once('.') else {
        return false;
    };
    parse_decimal::<i64>(integer).is_some()
        && !decimals.is_empty()
        && decimals.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_booleans_and_plain_decimal_numbers_are_converted() {
        let cases: [(&str, Yaml); 7] = [
            ("True", true.into()),
            ("no", false.into()),
            ("0.90", 0.9.into()),
            ("7", 7.into()),
            ("007", "007".into()),
            ("1.2.3", "1.2.3".into()),
            ("inf", "inf".into()),
        ];
        for (text, expected) in cases {
            assert_eq!(infer_scalar(text), expected);
        }
    }
}
