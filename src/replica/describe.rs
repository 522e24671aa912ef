//! A replica's size and producers, for the admin APIs.

use super::Replica;
use crate::wire::messages::ProducerState;
use crate::wire::{ErrorCode, Offset, ProducerId};

impl Replica {
    pub(crate) fn size_bytes(&self) -> Result<u64, ErrorCode> {
        self.log().check_online()?;
        Ok(self.log().size_bytes())
    }

    pub(crate) fn describe_producers(&self) -> Result<Vec<ProducerState>, ErrorCode> {
        self.log().check_online()?;
        let producers = self.state.producers.borrow();
        let open_since = |id| self.state.transactions().open_since(ProducerId(id));
        let complete = |it: ProducerState| ProducerState {
            current_txn_start_offset: Offset::to_wire(open_since(it.producer_id)),
            ..it
        };
        Ok(producers.describe().map(complete).collect())
    }
}
