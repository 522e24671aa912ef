//! Sending a request's batches to the shards that own their partitions.

use std::time::Instant;

use smallvec::SmallVec;

use super::mesh::{ByShard, Message};
use super::{Answer, Append, AppendResults, Shard};

impl Shard {
    /// Returns once the appends are under way. Each answer comes when its shard's appends are committed.
    pub(crate) async fn append(
        &self,
        mut appends: Vec<Append>,
        sent_at: Instant,
    ) -> SmallVec<[Answer<AppendResults>; 2]> {
        let _route_guard = self
            .guard_routes(&mut appends, |it| Some(&mut it.route))
            .await;
        let mut answers = SmallVec::new();
        let first = appends.first().map(|append| append.route.shard);
        let mut send = async |appends: Vec<Append>| {
            let (reply, answer) = self.mesh.reply_channel();
            answers.push(answer);
            let to = appends[0].route.shard;
            let bytes = appends.iter().map(|append| append.batch.bytes.len()).sum();
            self.mesh
                .send(
                    to,
                    bytes,
                    Message::Append {
                        appends,
                        sent_at,
                        reply,
                    },
                )
                .await;
        };
        if first.is_some_and(|first| appends.iter().all(|it| it.route.shard == first)) {
            send(appends).await;
        } else {
            let routed = appends.into_iter().map(|it| (it.route.shard, it));
            for (_, appends) in ByShard::from_iter(routed).0 {
                send(appends).await;
            }
        }
        answers
    }
}
