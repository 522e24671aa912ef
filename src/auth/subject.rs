//! Certificate subjects as user names. They are spelled as Java does (RFC 2253), so that ACLs from
//! Kafka apply, and compared after parsing, so that other spellings do too.

use std::collections::BTreeSet;
use std::fmt::Write;

use imbl::OrdMap;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::DB;
use x509_cert::der::{Any, Decode, Encode, Tag, Tagged};
use x509_cert::name::Name;

/// Java writes any other attribute as its OID, and its value in hex.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

fn text_of(value: &Any) -> Option<String> {
    let encoding = match value.tag() {
        Tag::PrintableString | Tag::Utf8String | Tag::Ia5String => encoding_rs::UTF_8,
        Tag::BmpString => encoding_rs::UTF_16BE,
        Tag::TeletexString => return Some(encoding_rs::mem::decode_latin1(value.value()).into()),
        _ => return None,
    };
    Some(
        encoding
            .decode_without_bom_handling_and_without_replacement(value.value())?
            .into(),
    )
}

fn push_escaped(out: &mut String, text: &str) {
    let blank = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(blank).len()..text.trim_end_matches(blank).len();
    for (at, character) in text.char_indices() {
        match character {
            '\0' => out.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) => {
                out.extend(['\\', character])
            }
            _ => out.push(character),
        }
    }
}

/// With `all_as_text`, the result does not depend on the ASN.1 type of a string.
fn spell(oid: &str, value: &Any, all_as_text: bool) -> String {
    let keyword = KEYWORDS.iter().find(|it| it.0 == oid).map(|it| it.1);
    let mut out = format!("{}=", keyword.unwrap_or(oid));
    match text_of(value).filter(|_| all_as_text || keyword.is_some()) {
        Some(text) => push_escaped(&mut out, &text),
        None => {
            out.push('#');
            (value.to_der().unwrap_or_default().iter())
                .for_each(|byte| _ = write!(out, "{byte:02x}"));
        }
    }
    out
}

pub(super) fn as_java_spells(name: &Name) -> String {
    let attribute = |it: &AttributeTypeAndValue| spell(&it.oid.to_string(), &it.value, false);
    let parts =
        (name.0.iter().rev()).map(|part| Vec::from_iter(part.0.iter().map(attribute)).join("+"));
    Vec::from_iter(parts).join(",")
}

fn oid_of(key: &str) -> Option<String> {
    if let Some((oid, _)) = KEYWORDS.iter().find(|it| it.1.eq_ignore_ascii_case(key)) {
        return Some((*oid).to_owned());
    }
    let oid = ObjectIdentifier::new(key)
        .ok()
        .or_else(|| DB.by_name(key).copied());
    Some(oid?.to_string())
}

fn take_hex_byte(rest: &mut &[u8]) -> Option<u8> {
    let digit = |at: usize| char::from(*rest.get(at)?).to_digit(16);
    let byte = digit(0)? * 16 + digit(1)?;
    *rest = &rest[2..];
    Some(byte as u8)
}

/// Up to the next separator. `x509_cert`'s own parser misreads a value that ends in a backslash.
fn take_value(rest: &mut &[u8]) -> Option<Any> {
    if let Some(hex) = rest.strip_prefix(b"#") {
        *rest = hex;
        return Any::from_der(&Vec::from_iter(std::iter::from_fn(|| take_hex_byte(rest)))).ok();
    }
    let mut text = Vec::new();
    while rest.first().is_some_and(|it| !b",+".contains(it)) {
        text.push(match *rest.split_off_first()? {
            b'\\' => take_hex_byte(rest).or_else(|| rest.split_off_first().copied())?,
            byte => byte,
        });
    }
    Any::new(Tag::Utf8String, text).ok()
}

/// Equal for all spellings of one subject. `None` if the user name is no subject.
pub(crate) fn canonical(user: &str) -> Option<String> {
    let (mut rest, mut out) = (user.as_bytes(), String::new());
    loop {
        let key = rest.split_off(..=rest.iter().position(|it| *it == b'=')?)?;
        let oid = oid_of(str::from_utf8(&key[..key.len() - 1]).ok()?.trim())?;
        out += &spell(&oid, &take_value(&mut rest)?, true);
        match rest.split_off_first() {
            None => return Some(out),
            Some(separator @ (b',' | b'+')) => out.push(char::from(*separator)),
            Some(_) => return None,
        }
    }
}

/// The stored user names that are subjects, by their canonical form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Spellings(OrdMap<String, BTreeSet<String>>);

impl Spellings {
    pub(super) fn insert(&mut self, user: &str) {
        if let Some(key) = canonical(user) {
            self.0.entry(key).or_default().insert(user.to_owned());
        }
    }

    pub(super) fn remove(&mut self, user: &str) {
        if let Some(key) = canonical(user)
            && let Some(users) = self.0.get_mut(&key)
            && users.remove(user)
            && users.is_empty()
        {
            self.0.remove(&key);
        }
    }

    /// `user`, and then the other stored spellings of the same subject.
    pub(super) fn of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a str> + Clone {
        let stored = match user {
            _ if self.0.is_empty() => None,
            // Java's spelling is canonical unless it has hex, which saves parsing it for each request.
            _ if user.contains("=#") => canonical(user).and_then(|key| self.0.get(&key)),
            _ => self.0.get(user),
        };
        let others = stored
            .into_iter()
            .flatten()
            .map(String::as_str)
            .filter(move |it| *it != user);
        std::iter::once(user).chain(others)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected texts are those of Java's `X500Principal.getName`.
    #[test]
    fn a_subject_is_spelled_as_in_java_and_found_under_its_other_spellings() {
        for (other, java) in [
            (
                "EMAIL=b@example.org,CN=app",
                "1.2.840.113549.1.9.1=#160d62406578616d706c652e6f7267,CN=app",
            ),
            (
                "SERIALNUMBER=12, cn=a=b,DC=org,OU=\\c3\\a9",
                r"2.5.4.5=#13023132,CN=a\=b,DC=org,OU=é",
            ),
            (r#"CN=\ a\ ,O=\#x\;y\""#, r#"CN=\ a\ ,O=\#x\;y\""#),
            (r"2.5.4.3=#130161,O=x\,y", r"CN=a,O=x\,y"),
        ] {
            assert_eq!(as_java_spells(&java.parse().unwrap()), java);
            let mut stored = Spellings::default();
            [other, "CN=other", "ann"]
                .into_iter()
                .for_each(|it| stored.insert(it));
            assert_eq!(BTreeSet::from_iter(stored.of(java)), [java, other].into());
            [other, "CN=other", "ann"]
                .into_iter()
                .for_each(|it| stored.remove(it));
            assert_eq!(stored, Spellings::default());
        }
        assert_eq!(canonical("TITLE=x"), canonical("2.5.4.12=#130178"));
    }

    #[test]
    fn no_value_can_pass_for_other_attributes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let parts = ["a", "é", " ", ",O=x", "+", "#", "\\", "\0", "=", "\""];
            let value = String::from_iter((0..rng.usize(1..5)).filter_map(|_| rng.choice(parts)));
            let hex = String::from_iter(value.bytes().map(|it| format!("{it:02x}")));
            let name: Name = format!("CN=#0c{:02x}{hex}", value.len()).parse().unwrap();
            let (java, value) = (as_java_spells(&name), &name.0[0].0.as_slice()[0].value);
            let mut rest = &java.as_bytes()[3..];
            assert_eq!(
                (take_value(&mut rest).as_ref(), rest),
                (Some(value), &[][..])
            );
            // The first release spelled it this way.
            assert_eq!(canonical(&name.to_string()), Some(java));
        }
    }
}
