//! Node ids.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A node's name. Where a file gives none, it is the node's index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Id {
    /// An integer.
    Number(i64),
    /// Any other text.
    Text(Box<str>),
}

impl From<&str> for Id {
    /// Text is a number only if the number is in canonical form: `007` and `7` are two nodes.
    fn from(text: &str) -> Self {
        let is_plain = !text.starts_with(['+', '0']) && !text.starts_with("-0") || text == "0";
        text.parse().ok().filter(|_| is_plain).map_or_else(|| Self::Text(text.into()), Self::Number)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_round_trips_through_text() {
        for text in ["7", "007", "+7", "-7", "-0", "0", "7.0", "99999999999999999999", "Zoë"] {
            assert_eq!(Id::from(text).to_string(), text);
        }
        assert!(Id::from("9") < Id::from("10"));
    }
}
