//! Regular expressions that clients send. A pattern is compiled to an automaton of bounded size,
//! so a name costs one step a byte whatever the pattern.

use std::fmt::Write;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

const COMPILED_BYTES_MAX: usize = 1 << 20;

pub(crate) struct Pattern(dense::DFA<Vec<u32>>);

impl Pattern {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let (text, limit) = (unquoted(text), Some(COMPILED_BYTES_MAX));
        // Topic names are ASCII.
        let dialect = syntax::Config::new().unicode(false).utf8(false);
        // Alone first, or `a)|(b` would pass. The last line of the error has its cause.
        syntax::parse_with(&text, &dialect).map_err(|error| {
            let report = error.to_string();
            let cause = report.lines().last().unwrap_or_default();
            cause.trim_start_matches("error: ").to_owned()
        })?;
        let limits = (dense::Config::new().start_kind(StartKind::Anchored))
            .dfa_size_limit(limit)
            .determinize_size_limit(limit);
        let built = (dense::Builder::new().configure(limits).syntax(dialect))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(limit))
            .build(&format!("(?:{text})$"));
        built.map(Self).map_err(|_| "it is too complex".to_owned())
    }

    /// Against the whole of the name.
    pub(crate) fn matches(&self, name: &str) -> bool {
        let found = self
            .0
            .try_search_fwd(&Input::new(name).anchored(Anchored::Yes));
        found.is_ok_and(|found| found.is_some())
    }
}

/// Spells out `\Q...\E`, which Java's `Pattern.quote` writes and the parser lacks.
fn unquoted(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            for byte in literal.bytes() {
                let _ = write!(plain, "\\x{byte:02x}");
            }
            rest = after;
        } else {
            let escaped;
            (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
            plain.extend(["\\", escaped]);
        }
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_pattern_matches_whole_names() {
        for (pattern, name, expected) in [
            ("a|ab", "ab", true),
            ("a", "ab", false),
            ("b", "ab", false),
            (r"(^x.*)|(^a\d+$)", "a12", true),
            (r"(?i)[a-z]+\b", "Ab", true),
            (r"\Qa.\E.*", "a.b", true),
            (r"\Qa.\E.*", "a-b", false),
            (&"()".repeat(2300), "a", false),
        ] {
            assert_eq!(
                Pattern::new(pattern).unwrap().matches(name),
                expected,
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_malformed_or_costly_pattern_is_refused() {
        for pattern in [
            "a)|(b",
            "a\\",
            "(?=a)",
            "(?:.?){2000}",
            ".*a.{40}",
            &"(".repeat(9000),
        ] {
            assert!(Pattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
