//! A manifest of Flannel's shape that works in the lab, which cannot pull Flannel's images.

/// Returns the text of the manifest.
pub fn flannel_stand_in() -> String {
    let program = serde_json::json!(include_str!("flanneld.py"));
    include_str!("manifest.yaml").replace("FLANNELD_PY", &program.to_string())
}
