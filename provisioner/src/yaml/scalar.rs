//! What an unquoted value is to the programs that will read it.

use joinwright_model::net::parse_decimal;
use serde_yaml::Value as Yaml;

/// Truth values as YAML 1.1 has them, and plain decimal numbers. All else stays text.
pub fn unquoted(text: &str) -> Yaml {
    let is_fraction = text.split_once('.').is_some_and(|(whole, rest)| {
        parse_decimal::<i64>(whole).is_some() && !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit())
    });
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => true.into(),
        "false" | "no" | "off" => false.into(),
        _ => (parse_decimal::<i64>(text).map(Yaml::from))
            .or_else(|| text.parse::<f64>().ok().filter(|_| is_fraction).map(Yaml::from))
            .unwrap_or_else(|| text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_plainly_a_truth_value_or_a_number_becomes_one() {
        let wanted: [Yaml; 7] = [
            true.into(),
            false.into(),
            0.9.into(),
            7.into(),
            "007".into(),
            "1.2.3".into(),
            "inf".into(),
        ];
        assert_eq!(["True", "no", "0.90", "7", "007", "1.2.3", "inf"].map(unquoted), wanted);
    }
}
