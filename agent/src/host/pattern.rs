//! Shell patterns.

/// Whether `name` fits a shell pattern, in which `*` stops at a slash and braces list alternatives.
pub fn fits(pattern: &str, name: &str) -> bool {
    const MOST_BRACES: usize = 4;
    let braces = pattern
        .split_once('}')
        .and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
    if let Some(((head, choices), tail)) = braces.filter(|_| pattern.matches('{').count() <= MOST_BRACES) {
        return choices
            .split(',')
            .any(|choice| fits(&format!("{head}{choice}{tail}"), name));
    }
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
