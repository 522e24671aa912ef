//! `ssl.principal.mapping.rules`, which turn a certificate's subject into a user name (KIP-371).

use regex_lite::{Regex, RegexBuilder};

use super::format::Format;

const COMPILED_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct PrincipalRules {
    text: String,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    pattern: Regex,
    replacement: String,
    set_case: fn(&str) -> String,
}

pub(super) fn whole_match(pattern: &str) -> Option<Regex> {
    let compile = |pattern: &str| {
        RegexBuilder::new(pattern)
            .size_limit(COMPILED_BYTES_MAX)
            .build()
            .ok()
    };
    // By itself first, so that a stray parenthesis cannot close the group.
    compile(pattern).and(compile(&format!("^(?:{pattern})$")))
}

/// Takes the text up to the next slash that has no backslash before it.
fn take_part<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let mut is_escaped = false;
    let end = rest.find(|it| {
        let is_end = it == '/' && !is_escaped;
        is_escaped = it == '\\' && !is_escaped;
        is_end
    })?;
    let part = &rest[..end];
    *rest = &rest[end + 1..];
    Some(part)
}

/// From Java's form, where `$1x` is the first group and an `x`, and a backslash escapes.
fn convert_replacement(java: &str, groups: usize) -> String {
    let (mut converted, mut chars) = (String::new(), java.chars().peekable());
    let is_group = |it: &char| it.to_digit(10).is_some_and(|it| (it as usize) < groups);
    while let Some(next) = chars.next() {
        match next {
            '$' if chars.peek() == Some(&'{') => converted.push('$'),
            '$' => {
                converted += &chars
                    .next_if(is_group)
                    .map_or("$$".to_owned(), |it| format!("${{{it}}}"))
            }
            '\\' => converted += &String::from_iter(chars.next()).replace('$', "$$"),
            _ => converted.push(next),
        }
    }
    converted
}

fn take_rule(rest: &mut &str) -> Option<Rule> {
    let (pattern, replacement) = match rest.strip_prefix("DEFAULT") {
        Some(after) => {
            *rest = after;
            ("(?s).*", "$0")
        }
        None => {
            *rest = rest.strip_prefix("RULE:")?;
            (take_part(rest)?, take_part(rest)?)
        }
    };
    let (flag, after) = rest.split_once(',').unwrap_or((rest, ""));
    *rest = after.trim_start();
    let pattern = whole_match(pattern)?;
    Some(Rule {
        replacement: convert_replacement(replacement, pattern.captures_len()),
        pattern,
        set_case: match flag.trim() {
            "" => str::to_owned,
            "L" => str::to_lowercase,
            "U" => str::to_uppercase,
            _ => return None,
        },
    })
}

impl PrincipalRules {
    /// `None` if no rule matches.
    pub(crate) fn apply(&self, subject: &str) -> Option<String> {
        let rule = self.rules.iter().find(|it| it.pattern.is_match(subject))?;
        Some((rule.set_case)(
            &rule.pattern.replace(subject, &rule.replacement),
        ))
    }
}

pub(super) struct Rules;

impl Format<PrincipalRules> for Rules {
    fn accepts(&self) -> String {
        "a list of DEFAULT and RULE:REGEX/REPLACEMENT/, which may end in L or U".to_owned()
    }

    fn read(&self, text: &str) -> Option<PrincipalRules> {
        let mut rest = text.trim();
        let mut rules = vec![take_rule(&mut rest)?];
        while !rest.is_empty() {
            rules.push(take_rule(&mut rest)?);
        }
        Some(PrincipalRules {
            text: text.trim().to_owned(),
            rules,
        })
    }

    fn show(&self, rules: &PrincipalRules) -> Option<String> {
        Some(rules.text.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
        let text =
            r"RULE:^CN=(.*?),OU=Apps.*$/$1_app/L , RULE:CN=([^,]*),O=a\/b/$1@\/$9/U,RULE:OU=x//";
        let rules = Rules.read(text).unwrap();
        for (subject, user) in [
            ("CN=Shop,OU=Apps,O=x", Some("shop_app")),
            ("CN=ann,O=a/b", Some("ANN@/$9")),
            ("CN=ann,O=a/b,C=DE", None),
        ] {
            assert_eq!(rules.apply(subject).as_deref(), user);
        }
        let with_default = Rules.read(&format!("{text},DEFAULT")).unwrap();
        assert_eq!(with_default.apply("CN=a$1").unwrap(), "CN=a$1");
        for bad in [
            "",
            "RULE:a/b",
            "RULE:a/b/X",
            "RULE:a)(b/c/",
            "RULE:(?=a)/b/",
            "DEFAULTS",
        ] {
            assert!(Rules.read(bad).is_none(), "{bad}");
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parts = [
            "RULE:", "DEFAULT", "/", "/", "\\", "$", "1", "(é)", "{", ",", "L", ".*",
        ];
        let mut taken = 0;
        for _ in 0..20_000 {
            let text = String::from_iter((0..rng.usize(..8)).filter_map(|_| rng.choice(parts)));
            taken += Rules
                .read(&format!("RULE:{text}/"))
                .and_then(|it| it.apply("é"))
                .iter()
                .count();
        }
        assert!(taken > 10, "{taken}");
    }
}
