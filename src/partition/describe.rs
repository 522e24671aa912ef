//! What a partition tells operators about itself.

use super::Partition;
use crate::wire::ErrorCode;
use crate::wire::messages::ProducerState;

impl Partition {
    pub(crate) fn size_bytes(&self) -> Result<u64, ErrorCode> {
        self.log().check_online()?;
        Ok(self.log().size_bytes())
    }

    pub(crate) fn describe_producers(&self) -> Result<Vec<ProducerState>, ErrorCode> {
        self.log().check_online()?;
        let producers = self.ledger.producers.borrow();
        let describe = |(producer_id, epoch, last_sequence, last_timestamp)| ProducerState {
            producer_id,
            producer_epoch: i32::from(epoch),
            last_sequence,
            last_timestamp,
            // Only a transaction's marker sets it.
            coordinator_epoch: -1,
            ..Default::default()
        };
        Ok(producers.last_appends().map(describe).collect())
    }
}
