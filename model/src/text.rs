//! Helpers for wording messages: spelling suggestions, lists and plurals.

use std::fmt::Display;

/// Returns the word in `known` that `word` is most likely a typo for, if any is similar enough.
///
/// Case, hyphens and underscores are ignored.
pub fn closest_match<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    const MAX_WORD_LENGTH: usize = 100;

    let normalise = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = normalise(word);
    if word.len() > MAX_WORD_LENGTH {
        return None;
    }

    // One typo is allowed for every three characters, but at least one and at most three.
    let max_distance = (word.len() / 3).clamp(1, 3);
    let (distance, best_match) = known
        .iter()
        .map(|candidate| (strsim::osa_distance(&word, &normalise(candidate)), *candidate))
        .min()?;
    if distance > max_distance {
        return None;
    }
    Some(best_match)
}

/// Returns "Did you mean ...?" if there is a suggestion, and `fallback` if there is none.
pub fn did_you_mean_or(suggestion: Option<&str>, fallback: &str) -> String {
    match suggestion {
        Some(suggestion) => format!("Did you mean `{suggestion}`?"),
        None => fallback.to_owned(),
    }
}

/// Formats each item, and joins them with `separator`.
pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(separator)
}

/// Formats a number with its noun, such as "1 node" or "2 nodes".
pub fn pluralise(number: usize, noun: &str) -> String {
    let suffix = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{suffix}")
}

/// Formats advice that has several steps: `goal`, then a numbered list with one step on each line.
pub fn numbered_steps<T: Display>(goal: &str, steps: impl IntoIterator<Item = T>) -> String {
    let mut text = goal.to_owned();
    for (index, step) in steps.into_iter().enumerate() {
        text += &format!("\n{}. {step}", index + 1);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_similar_words_are_suggested() {
        let known = ["podSubnet", "serviceSubnet", "cni"];
        assert_eq!(closest_match("pod_subnet", &known), Some("podSubnet"));
        assert_eq!(closest_match("servceSubnets", &known), Some("serviceSubnet"));
        assert_eq!(closest_match("cin", &known), Some("cni"));
        assert_eq!(closest_match("dns", &known), None);
    }
}
