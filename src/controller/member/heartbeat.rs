//! A node's life as the controller sees it: registering, heartbeats, and leaving.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use super::search::NotFound;
use crate::controller::protocol::{Heartbeat, RegistrationRequest, Request, Stage};
use crate::controller::recover::PRODUCER_IDS_SKIPPED;
use crate::controller::{ClusterMember, Refusal};
use crate::io::{now, race, sleep, timeout};
use crate::log::LogId;
use crate::log::superblock::Superblock;
use crate::metadata::{Broker, BrokerState, Image, MetadataVersion};
use crate::replica::AlterPartition;
use crate::wire::{ErrorCode, Uuid};

/// The node's shards.
pub(crate) trait LocalShards {
    async fn reports(&self) -> BTreeMap<LogId, AlterPartition>;
    fn is_full(&self) -> bool;
    /// Whether the rest of the cluster may be going on without this node.
    async fn set_isolated(&self, is_isolated: bool);
}

/// Whether `node` is in sync for a partition that some active node could take over or fill in for.
fn is_needed(image: &Image, node: i32) -> bool {
    image.partitions().any(|(_, registration)| {
        let is_able = |other: &i32| {
            image.state_of(*other) == BrokerState::Active && !registration.offline.contains(other)
        };
        registration.isr.contains(&node) && registration.replicas.iter().any(is_able)
    })
}

impl ClusterMember {
    /// Returns this process's run, once the controller has fenced its last one. `lost` are the
    /// topics of which it may have lost acknowledged records; `None` means any.
    pub(crate) async fn register(self: &Rc<Self>, lost: Option<Vec<Uuid>>) -> io::Result<u64> {
        let (mut replaces, mut refused_since) = (None, None);
        let mut next_survey = now() + self.timing.timeout / 2;
        let mut next_notice = now() + 2 * self.timing.timeout;
        let (peers, superblock) = (&self.controller.peers, self.superblock());
        let before = superblock.get();
        // The original may have issued producer ids since, and so may another copy.
        let skipped = match peers.is_copy() {
            true => PRODUCER_IDS_SKIPPED * (1 + (peers.incarnation_id % 1024) as i64),
            false => 0,
        };
        let stored = &peers.admission.stored;
        let may_be_old = peers.is_copy() && before.closed_at.is_none();
        if may_be_old {
            tracing::warn!(
                dir = ?self.settings.data_dir,
                "this directory was copied without a clean stop, so it lacks whatever was written after that"
            );
        }
        // A single node has nothing better, and is started on a copy on purpose.
        let is_copy_of_running = may_be_old
            && stored.brokers.len() > 1
            && stored.metadata_version >= MetadataVersion::V2;
        loop {
            peers.check_sole_voter().await?;
            if peers.admission.rejection.get().is_some() {
                return Err(io::Error::other(format!(
                    "{:?} is an old copy. Start the node again, and it is refilled",
                    self.settings.data_dir
                )));
            }
            let request = Request::Register(RegistrationRequest {
                broker: Broker {
                    peer_address: peers.own_address(),
                    ..self.broker.clone()
                },
                replaces,
                lost: lost.clone(),
                metadata_version: MetadataVersion::LATEST,
                previous_epoch: before.broker_epoch,
                registration_id: before.registration_id,
                stopped_cleanly: peers.directory().stopped_cleanly,
                next_producer_id: stored.next_producer_id.saturating_add(skipped),
                is_copy_of_running,
            });
            let was_active = self.controller.is_active();
            match self.search(&request).await {
                Ok(Ok(Ok(broker_epoch))) => {
                    let begin = |it: &mut Superblock| {
                        // Its files may be of different moments, and no log of it is believed alone.
                        if is_copy_of_running {
                            it.journal_ends = Default::default();
                        }
                        (it.broker_epoch, it.registration_id, it.closed_at) =
                            (Some(broker_epoch), None, None);
                    };
                    superblock.renew(begin).await?;
                    self.say(|status| {
                        (status.node, status.broker_epoch) = (self.broker.id, broker_epoch);
                        status.metadata_version = MetadataVersion::LATEST;
                    });
                    return Ok(broker_epoch);
                }
                Ok(Ok(Err(on_record))) => {
                    replaces = on_record;
                    continue;
                }
                Ok(Err(Refusal { code, message })) if code != ErrorCode::REQUEST_TIMED_OUT => {
                    if code != ErrorCode::DUPLICATE_BROKER_REGISTRATION {
                        return Err(io::Error::other(message));
                    }
                    // The other may be this node's last process, which falls silent in time.
                    if now() > *refused_since.get_or_insert(now()) + 2 * self.timing.timeout {
                        return Err(io::Error::other(message));
                    }
                }
                _ if now() >= next_notice => {
                    tracing::warn!(
                        "waiting for a quorum: most of the voters must be running, each on its own \
                    directory. If those are lost, see `ringmill cluster recover --help`"
                    );
                    next_notice = now() + self.timing.request_timeout();
                }
                _ => {}
            }
            if now() >= next_survey {
                peers.ask_seeds().await;
                next_survey = now() + self.timing.timeout;
            }
            if was_active == self.controller.is_active() {
                self.pause().await;
            }
        }
    }

    /// Waits for the metadata that the controller sends, and says so if none comes.
    pub(crate) async fn receive_image(&self, version: u64) -> Arc<Image> {
        loop {
            if let Some(image) =
                timeout(self.timing.request_timeout(), self.image_from(version)).await
            {
                return image;
            }
            let address = self.controller.peers.own_address().unwrap_or_default();
            tracing::warn!(
                "waiting for the metadata: the controller must be able to reach {address}"
            );
        }
    }

    fn say(&self, change: impl FnOnce(&mut Heartbeat)) {
        change(&mut self.status.borrow_mut());
        self.wake();
    }

    /// Sends the next heartbeat at once.
    pub(crate) fn wake(&self) {
        self.has_news.set(true);
        self.changed.notify();
    }

    pub(in crate::controller) fn is_serving(&self) -> bool {
        self.status.borrow().stage != Stage::Recovering
    }

    /// Every shard now has `version`. The first call ends the recovery.
    pub(crate) fn note_adopted(&self, version: u64, is_clean: bool) {
        self.say(|status| {
            status.adopted = version;
            if is_clean {
                status.cleaned = version;
            }
            if status.stage == Stage::Recovering {
                status.stage = Stage::Serving;
            }
        });
    }

    pub(crate) async fn until_adopted(&self, version: u64) {
        (self
            .changed
            .until(|| self.status.borrow().adopted >= version))
        .await;
    }

    pub(crate) async fn until_applied(&self, condition: impl Fn(&Image) -> bool) {
        let changed = &self.controller.applied.changed;
        changed.until(|| condition(&self.image())).await;
    }

    /// Waits until every shard has metadata that satisfies `condition`.
    pub(crate) async fn until_shards_see(&self, condition: impl Fn(&Image) -> bool) {
        self.until_applied(condition).await;
        self.until_adopted(self.image().version).await;
    }

    /// Runs from registration until the node is doomed.
    pub(crate) async fn send_heartbeats(self: Rc<Self>, local: impl LocalShards) {
        let mut is_isolated = false;
        self.last_contact.set(now());
        loop {
            if let Err(cause) = self.controller.peers.check_sole_voter().await {
                return self.fail(cause.to_string());
            }
            self.has_news.set(false);
            self.status.borrow_mut().count += 1;
            // Read first, so that the reports are at least as new as the version.
            let mut heartbeat = self.status.borrow().clone();
            heartbeat.reports = local.reports().await;
            heartbeat.is_full = local.is_full();
            let was_cut_off = is_isolated;
            let outcome = self.search::<()>(&Request::Heartbeat(heartbeat)).await;
            match &outcome {
                Ok(Ok(())) => {
                    self.last_contact.set(now());
                    is_isolated = false;
                }
                Ok(Err(refusal)) if refusal.code == ErrorCode::KAFKA_STORAGE_ERROR => {}
                Ok(Err(refusal)) => return self.fail(refusal.message.clone()),
                Err(NotFound { may_exist }) => {
                    is_isolated =
                        *may_exist && now() > self.last_contact.get() + self.timing.timeout;
                }
            }
            if is_isolated != was_cut_off {
                match is_isolated {
                    true => {
                        tracing::warn!("cut off from the controller; sending clients elsewhere")
                    }
                    false => tracing::info!("no longer cut off"),
                }
                local.set_isolated(is_isolated).await;
            }
            self.changed.notify();
            if outcome.is_ok() {
                timeout(
                    self.timing.tick(),
                    self.changed.until(|| self.has_news.get()),
                )
                .await;
            } else {
                self.pause().await;
            }
        }
    }

    /// Hands over all that other nodes can take. It gives up if there is no controller.
    pub(crate) async fn leave(&self) {
        let node = self.broker.id;
        if self.image().brokers.len() == 1 {
            return;
        }
        self.say(|status| status.stage = Stage::Leaving);
        let is_free = |it: &Image| it.state_of(node) != BrokerState::Active && !is_needed(it, node);
        let handed_over = async {
            self.until_shards_see(is_free).await;
            true
        };
        let unheard = async {
            let began = now();
            let is_over = || {
                now() > self.last_contact.get() + self.timing.timeout
                    || now() > began + self.timing.request_timeout()
            };
            while !is_over() {
                sleep(self.timing.retry_pause()).await;
            }
            false
        };
        if !race(handed_over, unheard).await {
            tracing::warn!("stopping without handing every partition over");
        }
        self.controller.step_down().await;
    }
}
