//! Shortcuts for reading and writing untyped JSON, in which Kubernetes leaves out empty fields.

use serde_json::Value as Json;

/// Returns the value as a string, or an empty string if it is missing or of another type.
pub fn string_or_empty(value: &Json) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Iterates over an array. A value that is missing or of another type counts as an empty array.
pub fn elements(array: &Json) -> impl Iterator<Item = &Json> {
    array.as_array().into_iter().flatten()
}

/// Writes a value as YAML in which every string is quoted. Kubernetes reads YAML 1.1, in which a bare `on` or `0123`
/// is no string.
pub fn to_yaml(value: &Json) -> String {
    let mut text = String::new();
    write_yaml(value, "", &mut text);
    text.trim_start().to_owned() + "\n"
}

fn write_yaml(value: &Json, indent: &str, text: &mut String) {
    let inner_indent = format!("{indent}  ");
    match value {
        Json::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                let is_plain = key.starts_with(|c: char| c.is_ascii_alphabetic())
                    && key.chars().all(|c| c.is_ascii_alphanumeric())
                    && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*key.to_lowercase());
                let key = if is_plain {
                    key.clone()
                } else {
                    Json::from(key.as_str()).to_string()
                };
                *text += &format!("\n{indent}{key}:");
                write_yaml(field, &inner_indent, text);
            }
        }
        Json::Array(items) if !items.is_empty() => {
            for item in items {
                *text += &format!("\n{indent}-");
                write_yaml(item, &inner_indent, text);
            }
        }
        scalar => *text += &format!(" {scalar}"),
    }
}

/// Sets the value at `path`, and creates the maps on the way. Indexing would panic where a user has put no map.
pub fn set_at(document: &mut Json, path: &[&str], value: Json) -> anyhow::Result<()> {
    let mut target = document;
    for (depth, key) in path.iter().enumerate() {
        anyhow::ensure!(
            target.is_object() || target.is_null(),
            "`{}` has to be a map",
            path[..depth].join(".")
        );
        target = &mut target[key];
    }
    *target = value;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text_in_yaml() {
        let value = json!({"a": [{"on": "on", "b": ["0123", "x: y\n#"]}, [], {}], "nodefs.available": null, "n": 1.5});
        let yaml = to_yaml(&value);
        assert!(yaml.contains(r#""on": "on""#), "{yaml}");
        assert_eq!(serde_yaml::from_str::<Json>(&yaml).unwrap(), value);
    }
}
