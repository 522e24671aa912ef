//! Opening a shard's own connection to another node.

use super::Shard;
use crate::controller::peer::{DialError, Handshake, Purpose, dial};
use crate::io::Link;
use crate::wire::BrokerId;

impl Shard {
    pub(crate) async fn dial(
        &self,
        node: BrokerId,
        purpose: Purpose,
    ) -> Result<Box<dyn Link>, DialError> {
        let image = self.view().image.clone();
        let (own, other) = (self.node.registration.get(), image.brokers.get(&node));
        let (own, other) = own.zip(other).ok_or(DialError::OtherCluster)?;
        let handshake = Handshake {
            cluster: self.node.cluster_id.get().copied(),
            member: own.member(),
            purpose,
            incarnation_id: Some(own.incarnation_id),
            directory: None,
            rejection: None,
        };
        let (address, version) = (
            other.peer_address.clone().unwrap_or_default(),
            image.metadata_version,
        );
        let (link, answer) =
            dial(&*self.host, &address, (&handshake, version), self.timing()).await?;
        answer
            .is_from(other)
            .then_some(link)
            .ok_or(DialError::OtherCluster)
    }
}
