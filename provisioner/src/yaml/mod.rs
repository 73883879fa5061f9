//! Bytes to located values.

mod decode;
mod missing;
mod problem;
mod read;
mod scalar;
mod tree;
pub mod write;

pub use decode::decode;
pub use missing::MISSING;
pub use problem::{At, Place, Problem, Problems};
pub use read::{
    Either, Field, FreeForm, Key, List, Map, Read, Required, Text, read_section, read_text, section_schema,
};
pub(crate) use read::{section, text_values};
pub use scalar::unquoted;
pub use tree::{Content, Value, parse, parse_foreign};
