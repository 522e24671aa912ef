//! Sending a request's batches to the shards that own their partitions.

use super::mesh::Message;
use super::{Append, AppendResults, Shard};

impl Shard {
    /// Returns once the appends are under way, and leaves `appends` empty.
    pub(crate) async fn append(&self, appends: &mut Vec<Append>, results: &AppendResults) {
        let _route_guard = self.guard_routes(appends, |it| Some(&mut it.route)).await;
        for append in appends.drain(..) {
            let to = append.route.shard;
            if to == self.id {
                let caller = self.mesh.expect(&append, results);
                self.replicas.append(append, caller);
            } else {
                self.mesh.spend_credit(to, append.batch.bytes.len()).await;
                let caller = self.mesh.expect(&append, results);
                self.mesh.post(to, Message::Append { append, caller });
            }
        }
    }
}
