//! Keeps two kinds of call on one connection from waiting for each other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::io::{Budget, Permit};
use crate::wire::BrokerId;

/// Two lanes of this many fit in what a connection serves at once, with room for other calls.
const CALLS_AT_ONCE: usize = 96;

#[derive(Default)]
pub(crate) struct Lanes(RefCell<BTreeMap<(BrokerId, u8), Rc<Budget>>>);

impl Lanes {
    /// Hold the permit for as long as the call is in flight.
    pub(crate) async fn enter(&self, node: BrokerId, lane: u8) -> Permit {
        let new = || Budget::new(CALLS_AT_ONCE);
        let permits = (self.0.borrow_mut().entry((node, lane)).or_insert_with(new)).clone();
        permits.take(1).await
    }
}
