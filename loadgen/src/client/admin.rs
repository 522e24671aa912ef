//! A blocking connection that makes one call at a time, in the newest version both sides speak.

use std::time::Duration;

use ringmill::client::{Connection, Versions};
use ringmill::wire::Request;

use super::dialer;
use crate::error::Result;

/// Making or removing thousands of partitions takes a while.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Admin(Connection);

impl Admin {
    pub fn connect(address: &str) -> Result<Self> {
        Ok(Self(dialer().connect(address)?))
    }

    pub fn versions(&self) -> Versions {
        self.0.versions.clone()
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        Ok(self.0.call(request, i16::MAX, CALL_TIMEOUT)?)
    }
}
