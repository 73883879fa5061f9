//! Reads and writes YAML.
//!
//! Reading has three steps: `decode_utf8_or_utf16` turns bytes into text, `parse` turns text into a tree of values, and
//! `FromYaml` turns the tree into Rust types. Every value keeps its line, so that all errors can be reported in one
//! pass.

/// Converts UTF-8 or UTF-16 bytes to text.
mod decode;
/// The `<missing>` placeholder that `import` writes.
mod missing;
/// Parses text into the tree of values.
mod parser;
/// Errors and warnings, with their locations.
mod problem;
/// Converts values in the tree to Rust types.
mod read;
/// Infers the type of an unquoted scalar.
mod scalar;
/// Declares and reads maps that have a fixed set of keys.
mod section;
/// The tree of values.
mod tree;
/// Writes YAML.
pub mod write;

pub use decode::decode_utf8_or_utf16;
pub use missing::MISSING_PLACEHOLDER;
pub use parser::{parse, parse_documents, parse_third_party};
pub use problem::{Located, Location, Problem, Problems};
pub(crate) use read::impl_scalars;
pub use read::{Field, FromYaml, List, Map, RawMap, Required, ShortOrLong, Text, read_scalar};
pub use scalar::{infer_scalar, parse_bool};
pub(crate) use section::sections;
pub use section::{SectionKey, read_section, section_schema};
pub use tree::{Content, MapEntry, Value};
