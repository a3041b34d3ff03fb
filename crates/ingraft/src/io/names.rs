//! The conventional names of columns, arrays and files.

/// The lower-case words of a name in snake case, camel case or plain text. Digits form own words.
pub(super) fn split_words(name: &str) -> Vec<String> {
    let (mut words, mut previous) = (Vec::<String>::new(), ' ');
    for character in name.chars() {
        let is_boundary = !previous.is_alphanumeric()
            || (previous.is_lowercase() && character.is_uppercase())
            || previous.is_numeric() != character.is_numeric();
        match words.last_mut() {
            _ if !character.is_alphanumeric() => {}
            Some(word) if !is_boundary => word.extend(character.to_lowercase()),
            _ => words.push(character.to_lowercase().collect()),
        }
        previous = character;
    }
    words
}

/// A name without case, spaces and punctuation, so that `Node ID` is `nodeid`.
pub(super) fn normalize_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether the normalised `name` is one of `candidates`.
pub(super) fn is_one_of(name: &str, candidates: &[&str]) -> bool {
    candidates.contains(&normalize_name(name).as_str())
}

/// Whether a word of `name` starts with one of `prefixes`.
pub(super) fn has_word_prefix(name: &str, prefixes: &[&str]) -> bool {
    split_words(name).iter().any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
}

/// 0, 1 or 2 for a name of the training, validation or test set, such as `idx_val` or `test_mask`.
pub(super) fn parse_set_name(name: &str) -> Option<usize> {
    const AFFIXES: [&str; 12] = [
        "masks", "mask", "idx", "index", "indices", "nid", "ids", "id", "nodes", "node", "is",
        "set",
    ];
    let name = normalize_name(name);
    let mut stems = AFFIXES
        .iter()
        .flat_map(|affix| name.strip_suffix(affix).or_else(|| name.strip_prefix(affix)))
        .chain([name.as_str()]);
    stems.find_map(|stem| match stem {
        "train" | "training" => Some(0),
        "val" | "valid" | "validation" | "dev" => Some(1),
        "test" | "testing" => Some(2),
        _ => None,
    })
}

/// How strongly a pair of names suggests the endpoints of an edge.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Confidence {
    /// `source` and `target`.
    Exact,
    /// `src_account` and `dst_account`.
    Affixed,
    /// `start` and `end`, which may as well be dates, or `user_1` and `user_2`.
    Weak,
}

/// The pairs of `names` that may be an edge's endpoints, with the most confident first.
pub(super) fn find_endpoint_pairs(names: &[&str]) -> Vec<(Confidence, [usize; 2])> {
    const STRONG: [[&str; 2]; 7] = [
        ["source", "target"],
        ["source", "destination"],
        ["src", "dst"],
        ["src", "dest"],
        ["src", "tgt"],
        ["src", "trg"],
        ["sender", "receiver"],
    ];
    const WEAK: [[&str; 2]; 6] =
        [["from", "to"], ["start", "end"], ["head", "tail"], ["u", "v"], ["1", "2"], ["a", "b"]];
    let normalized = Vec::from_iter(names.iter().map(|name| normalize_name(name)));
    let indices: std::collections::HashMap<&str, usize> =
        normalized.iter().enumerate().rev().map(|(index, name)| (name.as_str(), index)).collect();
    let mut pairs = Vec::new();
    for (source, name) in normalized.iter().enumerate() {
        for words @ [first, second] in STRONG.into_iter().chain(WEAK) {
            // A one-character word is a whole name or a suffix, and a digit needs a stem.
            let prefixed = name.strip_prefix(first).filter(|_| first.len() > 1);
            let suffixed = name.strip_suffix(first).filter(|stem| match first {
                "1" => stem.ends_with(char::is_alphabetic),
                "a" => !stem.is_empty(),
                _ => true,
            });
            let counterpart = prefixed
                .map(|stem| format!("{second}{stem}"))
                .or_else(|| suffixed.map(|stem| format!("{stem}{second}")));
            let confidence = match STRONG.contains(&words) {
                true if name == first => Confidence::Exact,
                true => Confidence::Affixed,
                false => Confidence::Weak,
            };
            let target = counterpart.and_then(|name| indices.get(name.as_str()).copied());
            if indices[name.as_str()] == source {
                pairs.extend(target.map(|target| (confidence, [source, target])));
            }
        }
    }
    pairs.sort();
    pairs
}
