//! Opening and closing the whole node, led by the first shard.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Shard;
use crate::cluster::{Broker, Controller, SoleVoter};
use crate::io::timeout;
use crate::log::{Recovery, layout};

/// How long a stop waits for replies to reach their clients.
const DRAIN_MAX: Duration = Duration::from_secs(3);

impl Shard {
    /// Reads the metadata and recovers every log. No shard may serve before this returns.
    pub(crate) async fn open_node(self: &Rc<Self>, broker: Broker) -> io::Result<()> {
        let node = &self.node;
        let (quorum, committed) =
            SoleVoter::open(self.host.clone(), &node.settings.data_dir).await?;
        let mut controller = Controller::new(
            self.host.clone(),
            Box::new(quorum),
            &committed,
            node.settings.clone(),
            node.limits.partitions,
        );
        controller.register(broker).await?;
        let view = self.next_view(&controller);

        let dir_names = (view.image.topics.values())
            .flat_map(|topic| {
                (0..topic.partitions.len() as i32)
                    .map(|partition| layout::partition_dir_name(&topic.name, partition))
            })
            .collect();
        let recovery = Recovery::survey(
            &self.store,
            node.peers.len(),
            &dir_names,
            view.image.deleted.clone(),
        )
        .await?;
        let recovery = Arc::new(recovery);
        for step in [Step::Find, Step::Replay, Step::Open, Step::Finish] {
            let (recovery, view) = (recovery.clone(), view.clone());
            let outcomes = self
                .on_all(async move |shard| shard.recover(step, &recovery, &view).await)
                .await;
            outcomes.into_iter().collect::<io::Result<()>>()?;
        }
        self.adopt_everywhere(view).await;
        controller.forget_deleted().await?;
        *self.controller.lock().await = Some(controller);
        Ok(())
    }

    async fn recover(
        self: Rc<Self>,
        step: Step,
        recovery: &Recovery,
        view: &super::View,
    ) -> io::Result<()> {
        match step {
            Step::Find => recovery.find(&self.store, &self.compare(view).logs).await?,
            Step::Replay => recovery.replay(&self.store).await?,
            Step::Open => {
                let opening = self.compare(view);
                let logs = recovery.open(&self.store, &opening.logs).await?;
                self.lead(opening, logs);
            }
            Step::Finish => {
                recovery.finish(&self.store).await?;
                self.start_cleaning();
            }
        }
        Ok(())
    }

    /// Answers the requests already read, then syncs and closes every log.
    pub(crate) async fn close_node(self: &Rc<Self>) -> io::Result<()> {
        self.on_all(async |shard| timeout(DRAIN_MAX, shard.connections.drain()).await)
            .await;
        *self.controller.lock().await = None;
        let closed = self
            .on_all(async |shard| {
                shard.stop_groups();
                shard.store.close().await
            })
            .await;
        let unclean = |_| {
            io::Error::other(
                "some logs could not be closed, for the disk error above; the next start recovers them",
            )
        };
        closed
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(unclean)
    }
}

#[derive(Clone, Copy)]
enum Step {
    Find,
    Replay,
    Open,
    Finish,
}
