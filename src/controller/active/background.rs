//! The active controller's background tasks: broker liveness, leader rebalancing and quorum
//! membership.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;

use super::Controller;
use crate::config::Timing;
use crate::controller::decision::sessions::Sessions;
use crate::controller::decision::voters;
use crate::controller::peer::DialError;
use crate::controller::raft::node_of;
use crate::io::{now, race, sleep, spawn};
use crate::metadata::{Broker, BrokerState};
use crate::wire::BrokerId;

impl Controller {
    /// Makes the active controller look for work at once.
    pub(in crate::controller) fn wake(&self) {
        self.is_woken.set(true);
        self.woken.notify();
    }

    pub(in crate::controller) fn start(self: &Rc<Self>) {
        spawn(self.clone().watch_raft());
        spawn(self.clone().activate_when_elected());
    }

    async fn watch_raft(self: Rc<Self>) {
        let (mut metrics, mut asked_at, mut was_idle) = (self.raft.metrics(), None, false);
        while metrics.changed().await.is_ok() {
            let (applied, is_idle) = self.with_metrics(|metrics| {
                self.peers
                    .update_membership(metrics.membership_config.membership());
                let is_alone = metrics.membership_config.nodes().count() == 1;
                (metrics.last_applied, is_alone && metrics.state.is_leader())
            });
            // Raft's ticks would be nearly all that wakes an idle single node.
            if std::mem::replace(&mut was_idle, is_idle) != is_idle {
                self.raft.runtime_config().tick(!is_idle);
            }
            self.raft_changed.notify();
            // Triggering a snapshot changes the metrics too, so trigger only once for each entry.
            if self.applied.file.is_snapshot_due()
                && std::mem::replace(&mut asked_at, applied) != applied
            {
                // This fails only if Raft has stopped, which ends the loop.
                let _ = self.raft.trigger().snapshot().await;
            }
        }
        self.raft_changed.notify();
    }

    async fn activate_when_elected(self: Rc<Self>) {
        loop {
            let mut predecessor = None;
            let leads = || {
                let other = self.with_metrics(|it| it.current_leader.filter(|id| *id != it.id));
                predecessor = other.or(predecessor);
                self.leading_term().is_some()
            };
            self.raft_changed.until(leads).await;
            let mut sessions = Sessions::default();
            sessions.sync_with(&self.applied.image());
            // The previous controller's silence caused the election, unless it handed over.
            if let Some(session) = predecessor.and_then(|id| sessions.0.get_mut(&node_of(id))) {
                session.silent_ticks = Timing::TICKS_PER_TIMEOUT / 2;
            }
            self.sessions.replace(sessions);
            self.term.set(self.leading_term());
            self.raft_changed.notify();
            (self.while_active(race(
                race(self.tick_sessions(), self.manage_cluster()),
                race(self.balance(), self.return_leaders()),
            )))
            .await;
            self.term.set(None);
        }
    }

    async fn tick_sessions(self: &Rc<Self>) {
        loop {
            let (image, own) = (self.applied.image(), self.settings.node_id);
            self.sessions.borrow_mut().sync_with(&image);
            for (node, session) in &mut self.sessions.borrow_mut().0 {
                let broker = &image.brokers[node];
                session.silent_ticks = session.silent_ticks.saturating_add(u32::from(*node != own));
                if *node != own && session.is_alive() && session.needs_probe() {
                    spawn(self.clone().probe_broker(broker.clone()));
                }
            }
            self.wake();
            sleep(self.timing.tick()).await;
        }
    }

    /// A refused connection, or another process at the broker's address, shows that the broker has
    /// died before its session times out.
    async fn probe_broker(self: Rc<Self>, broker: Broker) {
        let Some(address) = &broker.peer_address else {
            return;
        };
        let is_running = match self.peers.introduce(address).await {
            Ok(answer) => answer.is_from(&broker),
            Err(DialError::Refused) => false,
            Err(_) => return,
        };
        if let Some(session) = self.sessions.borrow_mut().0.get_mut(&broker.id)
            && (session.heartbeat.broker_epoch == broker.broker_epoch && session.needs_probe())
        {
            match is_running {
                true => session.is_confirmed = true,
                false => session.expire(),
            }
            self.wake();
        }
    }

    async fn manage_cluster(self: &Rc<Self>) {
        let (began, settings) = (now(), &self.settings);
        let rebalance_interval = Duration::from_secs(settings.leader_rebalance_seconds);
        let mut next_rebalance = began + rebalance_interval;
        // This node's settings may differ from the last controller's.
        let _ = self.decide(|delta| delta.reconcile_all()).await;
        loop {
            self.woken.until(|| self.is_woken.take()).await;
            let voters = self.with_metrics(|it| it.membership_config.voter_ids().count());
            let rebalance = settings.leader_rebalance && now() >= next_rebalance;
            let decided = self.decide(|delta| {
                // A new cluster unfences its initial voters together, so that its first topics use
                // them all.
                let image = &delta.image;
                let is_complete = image.brokers.len() >= voters
                    && (delta.sessions.0.values()).all(|it| it.heartbeat.applied_version > 0);
                let may_unfence = image.brokers.values().any(|broker| broker.has_served)
                    || is_complete
                    || now() > began + self.timing.request_timeout();
                if image.brokers.len() >= voters {
                    delta.raise_metadata_version();
                }
                delta.process_sessions(may_unfence);
                if rebalance {
                    delta.elect_preferred_leaders(&Vec::from_iter(
                        delta.image.brokers.keys().copied(),
                    ));
                }
            });
            if decided.await.is_ok() && rebalance {
                next_rebalance = now() + rebalance_interval;
            }
            self.repair_quorum();
        }
    }

    /// Gives a node that has come back the partitions that prefer it, as its replicas catch up.
    async fn return_leaders(&self) {
        // By node, the version in which it became active, and whether it has all its partitions since.
        let mut known = BTreeMap::<BrokerId, (u64, bool)>::new();
        loop {
            sleep(self.timing.timeout / 2).await;
            let (image, mut due) = (self.applied.image(), Vec::new());
            known.retain(|node, it| {
                image
                    .brokers
                    .get(node)
                    .is_some_and(|now| now.is_writable() && now.since == it.0)
            });
            let writable = image
                .brokers
                .values()
                .filter(|it| it.is_writable() && self.settings.leader_rebalance);
            for broker in writable {
                // A node waits one round, so that one which fails at once takes nothing.
                match known.get_mut(&broker.id) {
                    None => drop(known.insert(broker.id, (broker.since, false))),
                    Some((_, true)) => {}
                    Some((_, is_done)) => {
                        *is_done = image.partitions().all(|(_, it)| {
                            it.replicas[0] != broker.id || it.leader == Some(broker.id)
                        });
                        due.extend((!*is_done).then_some(broker.id));
                    }
                }
            }
            if !due.is_empty() {
                // The next round tries again.
                let _ = self
                    .decide(|delta| delta.elect_preferred_leaders(&due))
                    .await;
            }
        }
    }

    fn repair_quorum(self: &Rc<Self>) {
        if self.is_changing_members.get() {
            return;
        }
        let (step, is_voter) = self.with_metrics(|metrics| {
            let membership = metrics.membership_config.membership();
            let step = voters::next_step(
                &self.applied.image(),
                (&self.sessions.borrow(), &self.dead.borrow()),
                membership,
            );
            (step, membership.voter_ids().any(|id| id == metrics.id))
        });
        if step.is_none() && is_voter {
            return;
        }
        self.is_changing_members.set(true);
        let this = self.clone();
        spawn(async move {
            let has_changed = match step.filter(|_| is_voter) {
                Some(step) => {
                    let change = this.raft.change_membership(step, true);
                    matches!(this.while_active(change).await, Some(Ok(_)))
                }
                // openraft keeps a leader in place after it has stopped being a voter.
                None => {
                    this.step_down().await;
                    false
                }
            };
            if !has_changed {
                sleep(this.timing.retry_pause()).await;
            }
            this.is_changing_members.set(false);
            this.wake();
        });
    }

    /// Transfers Raft leadership to another active voter, if this node is the leader.
    pub(in crate::controller) async fn step_down(&self) {
        let image = self.applied.image();
        let successor = self.with_metrics(|metrics| {
            let is_candidate =
                |id: &u64| *id != metrics.id && image.state_of(node_of(*id)) == BrokerState::Active;
            let progress = metrics.replication.as_ref()?;
            let voters = metrics.membership_config.voter_ids().filter(is_candidate);
            voters.max_by_key(|id| progress.get(id).copied().flatten())
        });
        if let Some(successor) = successor
            && self.raft.trigger().transfer_leader(successor).await.is_ok()
        {
            let succeeded = self.raft_changed.until(|| self.other_leader().is_some());
            race(succeeded, sleep(self.timing.round_trip_max())).await;
        }
    }
}
