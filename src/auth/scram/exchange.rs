//! SCRAM's four messages, from both sides. No I/O. No error quotes what was sent.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::{Credential, Hash, ITERATIONS, is_same};

type ScramError = &'static str;

const MALFORMED: ScramError = "a SCRAM message is malformed";
/// Limits how long a malicious broker can keep a client hashing.
const CLIENT_ITERATIONS_MAX: u32 = 1 << 20;

/// The value of the next attribute, which must have this key.
fn attribute<'a>(
    parts: &mut impl Iterator<Item = &'a str>,
    key: &str,
) -> Result<&'a str, ScramError> {
    (parts.next().and_then(|part| part.strip_prefix(key))).ok_or(MALFORMED)
}

fn unescape(name: &str) -> Result<String, ScramError> {
    let mut pieces = name.split('=');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.try_fold(first, |name, piece| match piece.split_at_checked(2) {
        Some(("2C", rest)) => Ok(name + "," + rest),
        Some(("3D", rest)) => Ok(name + "=" + rest),
        _ => Err(MALFORMED),
    })
}

fn text(message: &[u8]) -> Result<&str, ScramError> {
    str::from_utf8(message).or(Err(MALFORMED))
}

fn decode(text: &str) -> Result<Vec<u8>, ScramError> {
    BASE64.decode(text).or(Err(MALFORMED))
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// The client's first message.
pub(crate) struct Opening<'a> {
    pub(crate) user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

impl<'a> Opening<'a> {
    pub(crate) fn parse(message: &'a [u8]) -> Result<Self, ScramError> {
        let message = text(message)?;
        let mut parts = message.splitn(3, ',');
        let (Some("n" | "y"), Some(acting_as), Some(bare)) =
            (parts.next(), parts.next(), parts.next())
        else {
            return Err("a SCRAM message is malformed, or asks for channel binding");
        };
        let parts = &mut bare.split(',');
        let (name, nonce) = (attribute(parts, "n=")?, attribute(parts, "r=")?);
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(name) {
            return Err("a user cannot act as another");
        }
        if parts.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err("delegation tokens are not supported");
        }
        Ok(Self {
            user: unescape(name)?,
            header: &message[..message.len() - bare.len()],
            bare,
            nonce: Some(nonce).filter(|it| !it.is_empty()).ok_or(MALFORMED)?,
        })
    }

    /// Also returns the server's first message.
    pub(crate) fn challenge(
        &self,
        hash: Hash,
        credential: Credential,
        own_nonce: &str,
    ) -> (Challenge, String) {
        let (nonce, salt) = (
            [self.nonce, own_nonce].concat(),
            BASE64.encode(&credential.salt),
        );
        let message = format!("r={nonce},s={salt},i={}", credential.iterations);
        let challenge = Challenge {
            hash,
            credential,
            binding: BASE64.encode(self.header),
            transcript: format!("{},{message}", self.bare),
            nonce,
        };
        (challenge, message)
    }
}

pub(crate) struct Challenge {
    hash: Hash,
    credential: Credential,
    binding: String,
    nonce: String,
    transcript: String,
}

impl Challenge {
    /// The server's last message, or `None` if the password is wrong.
    pub(crate) fn judge(self, message: &[u8]) -> Result<Option<String>, ScramError> {
        let (without_proof, proof) = text(message)?.rsplit_once(",p=").ok_or(MALFORMED)?;
        let parts = &mut without_proof.split(',');
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if attribute(parts, "c=")? != self.binding
            || !attribute(parts, "r=")?.ends_with(&self.nonce)
        {
            return Err("a SCRAM message belongs to another exchange");
        }
        let (hash, keys, proof) = (self.hash, &self.credential, decode(proof)?);
        let transcript = format!("{},{without_proof}", self.transcript).into_bytes();
        let client_key = xor(&proof, &hash.sign(&keys.stored_key, &transcript));
        let is_right = proof.len() == hash.output_len()
            && is_same(&hash.digest(&client_key), &keys.stored_key);
        let signature = BASE64.encode(hash.sign(&keys.server_key, &transcript));
        Ok(is_right.then(|| format!("v={signature}")))
    }
}

pub(crate) struct Client {
    hash: Hash,
    bare: String,
    nonce: String,
}

impl Client {
    /// Also returns the first message.
    pub(crate) fn open(hash: Hash, user: &str, nonce: String) -> (Self, String) {
        let name = user.replace('=', "=3D").replace(',', "=2C");
        let bare = format!("n={name},r={nonce}");
        let message = format!("n,,{bare}");
        (Self { hash, bare, nonce }, message)
    }

    /// Returns the client's final message, and the response expected of a genuine server. `salted`
    /// hashes the password with the given salt and iterations.
    pub(crate) fn answer(
        &self,
        challenge: &[u8],
        salted: impl FnOnce(&[u8], u32) -> Vec<u8>,
    ) -> Result<(String, String), ScramError> {
        let (hash, challenge) = (self.hash, text(challenge)?);
        let parts = &mut challenge.split(',');
        let (nonce, salt) = (attribute(parts, "r=")?, decode(attribute(parts, "s=")?)?);
        let iterations = attribute(parts, "i=")?.parse().or(Err(MALFORMED))?;
        if !nonce.starts_with(&self.nonce)
            || !(*ITERATIONS.start()..=CLIENT_ITERATIONS_MAX).contains(&iterations)
        {
            return Err("the broker's SCRAM challenge is not safe to answer");
        }
        let salted = salted(&salt, iterations);
        let keys = Credential::of_salted(hash, &salted, salt, iterations);
        let without_proof = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{without_proof}", self.bare).into_bytes();
        let client_key = hash.sign(&salted, b"Client Key");
        let proof = BASE64.encode(xor(&client_key, &hash.sign(&keys.stored_key, &transcript)));
        let signature = BASE64.encode(hash.sign(&keys.server_key, &transcript));
        Ok((
            format!("{without_proof},p={proof}"),
            format!("v={signature}"),
        ))
    }
}
