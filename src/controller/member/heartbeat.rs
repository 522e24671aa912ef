//! The broker's lifecycle towards the controller: broker registration, heartbeats and controlled
//! shutdown.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use super::discovery::ControllerNotFound;
use crate::controller::protocol::{Heartbeat, LoadReport, RegistrationRequest, Request, Stage};
use crate::controller::recover::PRODUCER_IDS_SKIPPED;
use crate::controller::{ApiError, ClusterMember};
use crate::io::{now, race, sleep, timeout};
use crate::log::LogId;
use crate::log::superblock::Superblock;
use crate::metadata::{Broker, BrokerState, Image, MetadataVersion};
use crate::replica::AlterPartition;
use crate::wire::{BrokerId, ErrorCode, Uuid};

/// The node's shards.
pub(crate) trait LocalShards {
    /// Also whether some are left for later heartbeats.
    async fn alter_partitions(&self) -> (BTreeMap<LogId, AlterPartition>, bool);
    fn is_full(&self) -> bool;
    /// Tells the shards whether the rest of the cluster may be running without this node.
    async fn set_isolated(&self, is_isolated: bool);
}

/// Whether `node` is in the ISR of a partition that has an active replica to replace it.
fn is_needed(image: &Image, node: BrokerId) -> bool {
    image.partitions().any(|(_, registration)| {
        let can_take_over = |other: &BrokerId| {
            image.state_of(*other) == BrokerState::Active && !registration.offline.contains(other)
        };
        registration.isr.contains(&node) && registration.replicas.iter().any(can_take_over)
    })
}

impl ClusterMember {
    /// Registers this broker, and returns its broker epoch once the controller has fenced the
    /// previous incarnation. `lost` lists the topics that may have lost acknowledged records;
    /// `None` means any.
    pub(crate) async fn register(self: &Rc<Self>, lost: Option<Vec<Uuid>>) -> io::Result<u64> {
        let (mut replaces, mut refused_since) = (None, None);
        let mut next_seed_poll = now() + self.timing.timeout / 2;
        let mut next_warning = now() + 2 * self.timing.timeout;
        let (peers, superblock) = (&self.controller.peers, self.superblock());
        let before = superblock.get();
        // The original directory may have issued producer ids since the copy, and so may another
        // copy.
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
        // A single node has no better replica, and is started on a copy on purpose.
        let is_copy_of_running = may_be_old
            && stored.brokers.len() > 1
            && stored.metadata_version >= MetadataVersion::V2;
        loop {
            peers.check_sole_voter().await?;
            if peers.admission.rejection.get().is_some() {
                return Err(io::Error::other(format!(
                    "{:?} is an old copy. Start the node again, and it catches up from the others",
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
                next_producer_id: stored.next_producer_id.after(skipped),
                is_copy_of_running,
                is_copy: peers.is_copy(),
            });
            let was_active = self.controller.is_active();
            match self.call_controller(&request).await {
                Ok(Ok(Ok(broker_epoch))) => {
                    let begin = |it: &mut Superblock| {
                        // The files may have been copied at different times, so no log here is
                        // trusted by itself.
                        if is_copy_of_running {
                            it.journal_ends = Default::default();
                        }
                        (it.broker_epoch, it.registration_id, it.closed_at) =
                            (Some(broker_epoch), None, None);
                    };
                    superblock.rewrite(begin).await?;
                    self.update_status(|status| {
                        (status.node, status.broker_epoch) = (self.broker.id, broker_epoch);
                        status.metadata_version = MetadataVersion::LATEST;
                    });
                    return Ok(broker_epoch);
                }
                Ok(Ok(Err(registered))) => {
                    replaces = registered;
                    continue;
                }
                Ok(Err(ApiError { code, message })) if code != ErrorCode::REQUEST_TIMED_OUT => {
                    if code != ErrorCode::DUPLICATE_BROKER_REGISTRATION {
                        return Err(io::Error::other(message));
                    }
                    // The duplicate may be this node's previous incarnation, whose session will
                    // expire.
                    if now() > *refused_since.get_or_insert(now()) + 2 * self.timing.timeout {
                        return Err(io::Error::other(message));
                    }
                }
                _ if now() >= next_warning => {
                    tracing::warn!(
                        "waiting for a quorum: most of the voters must be running, each on its own \
                    directory. If those are lost, see `ringmill cluster recover --help`"
                    );
                    next_warning = now() + self.timing.request_timeout();
                }
                _ => {}
            }
            if now() >= next_seed_poll {
                peers.ask_seeds().await;
                next_seed_poll = now() + self.timing.timeout;
            }
            if was_active == self.controller.is_active() {
                self.pause().await;
            }
        }
    }

    /// Waits for the controller to send the metadata, and warns while none arrives.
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

    pub(super) fn update_status(&self, change: impl FnOnce(&mut Heartbeat)) {
        change(&mut self.status.borrow_mut());
        self.wake();
    }

    pub(crate) fn report_load(&self, report: LoadReport) {
        self.update_status(|status| status.load = Some(report));
    }

    /// Sends the next heartbeat at once.
    pub(crate) fn wake(&self) {
        self.is_woken.set(true);
        self.changed.notify();
    }

    pub(super) fn is_serving(&self) -> bool {
        self.status.borrow().stage != Stage::Recovering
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

    /// Runs from registration until the node fails.
    pub(crate) async fn send_heartbeats(self: Rc<Self>, local: impl LocalShards) {
        let mut is_isolated = false;
        self.last_contact.set(now());
        loop {
            if let Err(cause) = self.controller.peers.check_sole_voter().await {
                return self.fail(cause.to_string());
            }
            self.is_woken.set(false);
            self.status.borrow_mut().count += 1;
            // Read the status first, so that the AlterPartition requests are at least as new as its
            // version.
            let load = self.status.borrow_mut().load.take();
            let mut heartbeat = Heartbeat {
                load,
                ..self.status.borrow().clone()
            };
            (heartbeat.alter_partitions, heartbeat.is_partial) = local.alter_partitions().await;
            heartbeat.is_full = local.is_full();
            let was_isolated = is_isolated;
            let outcome = self
                .call_controller::<()>(&Request::Heartbeat(heartbeat))
                .await;
            match &outcome {
                Ok(Ok(())) => {
                    self.last_contact.set(now());
                    is_isolated = false;
                }
                Ok(Err(refusal)) if refusal.code == ErrorCode::KAFKA_STORAGE_ERROR => {}
                Ok(Err(refusal)) => return self.fail(refusal.message.clone()),
                Err(ControllerNotFound { may_exist }) => {
                    is_isolated =
                        *may_exist && now() > self.last_contact.get() + self.timing.timeout;
                }
            }
            if is_isolated != was_isolated {
                match is_isolated {
                    true => {
                        tracing::warn!(
                            "isolated from the controller; redirecting clients to other nodes"
                        )
                    }
                    false => tracing::info!("no longer isolated from the controller"),
                }
                local.set_isolated(is_isolated).await;
            }
            self.changed.notify();
            if outcome.is_ok() {
                timeout(
                    self.timing.tick(),
                    self.changed.until(|| self.is_woken.get()),
                )
                .await;
            } else {
                self.pause().await;
            }
        }
    }

    /// Controlled shutdown: hands over every partition that another node can take. Gives up if
    /// there is no controller.
    pub(crate) async fn controlled_shutdown(&self) {
        let node = self.broker.id;
        if self.image().brokers.len() == 1 {
            return;
        }
        self.update_status(|status| status.stage = Stage::ControlledShutdown);
        let is_free = |it: &Image| it.state_of(node) != BrokerState::Active && !is_needed(it, node);
        let handed_over = async {
            self.until_shards_see(is_free).await;
            true
        };
        let contact_lost = async {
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
        if !race(handed_over, contact_lost).await {
            tracing::warn!(
                "controlled shutdown timed out; stopping before every partition is handed over"
            );
        }
        self.controller.step_down().await;
    }
}
