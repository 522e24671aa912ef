use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::*;

// The example in RFC 7677.
const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const CHALLENGE: &str =
    "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const ANSWER: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                      p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SERVER_FINAL: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn pencil() -> Credential {
    let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
    Credential::of_password(Hash::Sha256, b"pencil", salt, 4096)
}

fn server_final(credential: &Credential, first: &[u8], answer: &[u8]) -> Option<String> {
    let opening = Opening::parse(first).ok()?;
    let (challenge, _) = opening.challenge(Hash::Sha256, credential.clone(), SERVER_NONCE);
    challenge.judge(answer).ok()?
}

#[test]
fn both_sides_follow_the_rfcs_example() {
    let (client, first) = Client::open(Hash::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".into());
    assert_eq!(first, FIRST);
    let opening = Opening::parse(first.as_bytes()).unwrap();
    let (challenge, message) = opening.challenge(Hash::Sha256, pencil(), SERVER_NONCE);
    assert_eq!(message, CHALLENGE);
    let salted = |salt: &[u8], count| Hash::Sha256.salted(b"pencil", salt, count);
    let expected = (ANSWER.to_owned(), SERVER_FINAL.to_owned());
    assert_eq!(client.answer(message.as_bytes(), salted), Ok(expected));
    assert_eq!(
        challenge.judge(ANSWER.as_bytes()),
        Ok(Some(SERVER_FINAL.into()))
    );
}

#[test]
fn no_changed_or_shortened_message_logs_in() {
    let (credential, mut rng) = (pencil(), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        let mut messages = [FIRST, ANSWER].map(|it| it.as_bytes().to_vec());
        let message = &mut messages[rng.usize(..2)];
        let at = rng.usize(..message.len());
        match rng.u8(..3) {
            0 => message.truncate(at),
            1 => message.insert(at, rng.u8(..)),
            _ => message[at] ^= rng.u8(1..),
        }
        assert_eq!(server_final(&credential, &messages[0], &messages[1]), None);
    }
}

#[test]
fn names_are_escaped_and_nobody_acts_as_another() {
    let (_, first) = Client::open(Hash::Sha512, "a=2C,b", "x".into());
    assert_eq!(Opening::parse(first.as_bytes()).unwrap().user, "a=2C,b");
    for (first, is_accepted) in [
        ("n,a=ann,n=ann,r=x", true),
        ("n,,n=ann,r=x,other=extension", true),
        ("n,a=admin,n=ann,r=x", false),
        ("n,,m=must,n=ann,r=x", false),
        ("n,,n=ann,r=x,tokenauth=true", false),
        ("p=tls-unique,,n=ann,r=x", false),
        ("n,,n=a=b,r=x", false),
    ] {
        let opening = Opening::parse(first.as_bytes());
        assert_eq!(opening.is_ok(), is_accepted, "{first}");
    }
}
