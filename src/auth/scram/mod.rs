//! SCRAM (RFC 5802 and 7677), and the salted form in which passwords are kept.
//!
//! As in Kafka, names and passwords are taken as they are, without SASLprep.

mod exchange;
#[cfg(test)]
mod tests;

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

pub(crate) use self::exchange::{Challenge, Client, Opening};
use super::coded;
use crate::codec::codec;
use crate::io::system::random_bytes;

/// The iteration counts that Kafka accepts.
pub(crate) const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

coded!(Hash {
    Sha256 = 1 "SCRAM-SHA-256",
    Sha512 = 2 "SCRAM-SHA-512",
});

impl Hash {
    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    pub(crate) fn output_len(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    fn digest(self, data: &[u8]) -> Vec<u8> {
        let algorithm = self.algorithms().0.digest_algorithm();
        digest::digest(algorithm, data).as_ref().to_vec()
    }

    pub(super) fn sign(self, key: &[u8], data: &[u8]) -> Vec<u8> {
        let key = hmac::Key::new(self.algorithms().0, key);
        hmac::sign(&key, data).as_ref().to_vec()
    }

    /// Takes milliseconds, on purpose.
    pub(crate) fn salted(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let mut out = vec![0; self.output_len()];
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(self.algorithms().1, iterations, salt, password, &mut out);
        out
    }
}

pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.ct_eq(b).into()
}

pub(crate) fn new_salt() -> Vec<u8> {
    random_bytes::<24>().into()
}

/// Enough to check a password, and not enough to log in.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Credential {
    pub(super) salt: Vec<u8>,
    pub(crate) iterations: u32,
    pub(super) stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

codec!(struct Credential { salt, iterations, stored_key, server_key });

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential")
    }
}

impl Credential {
    pub(crate) fn of_salted(hash: Hash, salted: &[u8], salt: Vec<u8>, iterations: u32) -> Self {
        Self {
            salt,
            iterations,
            stored_key: hash.digest(&hash.sign(salted, b"Client Key")),
            server_key: hash.sign(salted, b"Server Key"),
        }
    }

    pub(super) fn of_password(hash: Hash, password: &[u8], salt: Vec<u8>, iterations: u32) -> Self {
        let salted = hash.salted(password, &salt, iterations);
        Self::of_salted(hash, &salted, salt, iterations)
    }

    pub(super) fn accepts(&self, hash: Hash, password: &[u8]) -> bool {
        let given = Self::of_password(hash, password, self.salt.clone(), self.iterations);
        is_same(&given.stored_key, &self.stored_key)
    }
}
