//! A replica's part in transactions: verifying producers, and tracking open and aborted transactions.

pub(super) mod index;
pub(super) mod verification;
pub(super) mod verifier;
