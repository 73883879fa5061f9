//! Reads the objects of a Kubernetes manifest as kubectl would, and writes them so that any YAML parser agrees.

use joinwright_model::InvalidValue;
use serde_yaml::Value as Yaml;

use crate::limits::MAX_MANIFEST_NESTING_DEPTH;
use crate::yaml::{self, Content, Problems, Value, write};

/// A Kubernetes object, which has `apiVersion`, `kind` and `metadata.name`.
pub type Object = Yaml;

/// Parses a manifest in YAML or JSON. A `List` gives its items. `name` is the manifest's name for errors, which never
/// quote its values.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Object>, InvalidValue> {
    let at_line = |line: usize, invalid: InvalidValue| {
        InvalidValue::new(format!("{name}:{line}: {}", invalid.problem), invalid.advice)
    };
    let text = yaml::decode_utf8_or_utf16(bytes).map_err(|(line, invalid)| at_line(line, invalid))?;
    let mut problems = Problems::default();
    let documents = yaml::parse_documents(&text, MAX_MANIFEST_NESTING_DEPTH, &mut problems);
    if let Some(error) = problems.errors.into_iter().next() {
        return Err(at_line(
            error.location.line,
            InvalidValue::new(error.message, error.advice),
        ));
    }

    let mut objects = Vec::new();
    for document in documents {
        let value = convert(&document);
        let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = match value["items"].as_sequence() {
            Some(items) if is_list => items.clone(),
            _ => vec![value],
        };
        for item in items {
            check_object(&item).map_err(|invalid| at_line(document.line, invalid))?;
            objects.push(item);
        }
    }
    if objects.is_empty() {
        return Err(InvalidValue::new(
            format!("{name} has no Kubernetes object"),
            "Name a manifest that `kubectl apply` accepts.",
        ));
    }
    Ok(objects)
}

fn check_object(object: &Yaml) -> Result<(), InvalidValue> {
    for (field, value) in [
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        ("metadata.name", &object["metadata"]["name"]),
    ] {
        if value.as_str().is_none_or(str::is_empty) {
            return Err(InvalidValue::new(
                format!("this is not a Kubernetes object, because it has no {field}"),
                "Name a manifest that `kubectl apply` accepts, not a web page, a Helm chart or a kustomization.",
            ));
        }
    }
    let namespace = &object["metadata"]["namespace"];
    if !namespace.is_null() && !namespace.is_string() {
        return Err(InvalidValue::new(
            "metadata.namespace is not a string",
            "Put it in quotes.",
        ));
    }
    Ok(())
}

/// Writes the objects as one manifest.
pub fn format(objects: &[Object]) -> String {
    let documents: Vec<_> = objects.iter().map(write::format_document).collect();
    documents.join("---\n")
}

/// Names an object without its API version, as in `Deployment.apps kube-system/coredns`.
pub fn describe(object: &Object) -> String {
    let text = |value: &Yaml| value.as_str().unwrap_or_default().to_owned();
    let mut kind = text(&object["kind"]);
    if let Some((group, _version)) = text(&object["apiVersion"]).split_once('/') {
        kind += &format!(".{group}");
    }
    match text(&object["metadata"]["namespace"]).as_str() {
        "" | "default" => format!("{kind} {}", text(&object["metadata"]["name"])),
        namespace => format!("{kind} {namespace}/{}", text(&object["metadata"]["name"])),
    }
}

/// Whether the object has this kind and name.
pub fn is_named(object: &Object, kind: &str, name: &str) -> bool {
    object["kind"] == kind && object["metadata"]["name"] == name
}

fn convert(value: &Value) -> Yaml {
    match &value.content {
        _ if value.is_null() => Yaml::Null,
        Content::Scalar { text, quoted: true } => text.as_str().into(),
        Content::Scalar { text, .. } => resolve_plain_scalar(text),
        Content::List(items) => items.iter().map(|item| convert(item)).collect(),
        Content::Map(entries) => {
            let entries = entries
                .iter()
                .map(|entry| (Yaml::from(&*entry.key), convert(&entry.value)));
            Yaml::Mapping(entries.collect())
        }
    }
}

/// Types an unquoted scalar by the rules of kubectl's YAML 1.1 parser, for which `0644` is octal and `yes` is true.
fn resolve_plain_scalar(text: &str) -> Yaml {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => return true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => return false.into(),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return text.into(),
        _ => {}
    }

    let number = text.replace('_', "");
    let unsigned = number.strip_prefix(['+', '-']).unwrap_or(&number);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if !digits.starts_with(['+', '-'])
        && let Ok(integer) = i64::from_str_radix(digits, radix)
    {
        return Yaml::from(if number.starts_with('-') { -integer } else { integer });
    }
    match number.parse::<f64>() {
        // kubectl sends `1e3` and `1.0` as whole numbers, which an integer field accepts.
        Ok(float) if float.fract() == 0.0 && float.abs() < i64::MAX as f64 => (float as i64).into(),
        Ok(float) if float.is_finite() => float.into(),
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_get_the_types_that_kubectl_gives_them() {
        let cases: [(&str, Yaml); 12] = [
            ("0644", 420.into()),
            ("0x1F", 31.into()),
            ("-1_000", (-1000).into()),
            ("0", 0.into()),
            ("089", 89.into()),
            ("1e3", 1000.into()),
            (".5", 0.5.into()),
            ("yes", true.into()),
            ("yEs", "yEs".into()),
            ("100m", "100m".into()),
            ("1.2.3", "1.2.3".into()),
            ("-inf", "-inf".into()),
        ];
        for (text, expected) in cases {
            assert_eq!(resolve_plain_scalar(text), expected, "{text}");
        }
    }

    #[test]
    fn a_list_gives_its_items_and_strings_stay_strings() {
        let list = r#"{"kind": "List", "items": [{"apiVersion": "v1", "kind": "A", "metadata": {"name": "no"}}]}"#;
        let objects = parse("m", format!("# empty\n---\n{list}\n---\n").as_bytes()).unwrap();
        assert_eq!(objects.iter().map(describe).collect::<Vec<_>>(), ["A no"]);
        assert_eq!(parse("m", format(&objects).as_bytes()).unwrap(), objects);
    }
}
