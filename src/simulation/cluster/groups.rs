//! Members of consumer groups, of both protocols. Each commits offsets, some of them for topics
//! that it has only just created, and checks every coordinator against what the last one
//! acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::transactors::{Address, ask};
use super::{NODE_TIMEOUT, World};
use crate::controller::{Change, NewTopic};
use crate::coordinator::group::{Client, GroupCoordinator};
use crate::coordinator::{Env, Responder};
use crate::io::{sleep, spawn, timeout};
use crate::metadata::OFFSETS_TOPIC;
use crate::shard::Shard;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(super) const OFFSET_LOSS: &str = "a committed offset is lost";
const TOPICS_MAX: usize = 5;
const SESSION_TIMEOUT_MS: i32 = 600_000;

/// The offsets that a coordinator may have for one topic.
#[derive(Default)]
struct Possible {
    acknowledged: Option<i64>,
    /// Sent since then, and not acknowledged.
    unknown: BTreeSet<i64>,
    /// Offsets whose requests may still be in flight.
    in_flight: BTreeSet<i64>,
}

struct GroupMember {
    world: Rc<World>,
    group: String,
    is_classic: bool,
    /// With its generation or epoch.
    id: Option<(String, i32)>,
    /// A join request may still be in flight, and would replace this member.
    has_requests_in_flight: bool,
    offsets: BTreeMap<String, Possible>,
}

pub(super) fn start(world: &Rc<World>) {
    for number in 0..world.pick(1..3) {
        world.busy_clients.update(|count| count + 1);
        let member = GroupMember {
            world: world.clone(),
            group: format!("members{number}"),
            is_classic: world.one_in(2),
            id: None,
            has_requests_in_flight: false,
            offsets: [("topic0".to_owned(), Possible::default())].into(),
        };
        spawn(member.run());
    }
}

fn client() -> Client {
    Client {
        id: String::new(),
        host: String::new(),
        restricted_user: None,
    }
}

fn unless_error<T>(code: ErrorCode, value: T) -> Result<T, ErrorCode> {
    (code == ErrorCode::NONE).then_some(value).ok_or(code)
}

impl GroupMember {
    async fn run(mut self) {
        let world = self.world.clone();
        while !world.is_winding_down.get() {
            let mut topic = self
                .offsets
                .keys()
                .nth(world.pick(0..self.offsets.len()))
                .cloned();
            if self.offsets.len() < TOPICS_MAX && (world.wants_topics.get() || world.one_in(32)) {
                topic = self.create_topic().await;
            }
            if let Some(topic) = topic
                && self.join().await.is_ok()
            {
                self.commit(topic).await;
            }
            let _ = self.check_offsets().await;
            sleep(world.some_time(NODE_TIMEOUT)).await;
        }
        while self.check_offsets().await.is_err() {
            sleep(NODE_TIMEOUT / 8).await;
        }
        world.busy_clients.update(|count| count - 1);
    }

    /// Returns once all that `work` saw or changed is committed.
    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut GroupCoordinator, &Env) -> Result<T, ErrorCode> + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let group = self.group.clone();
        let call = async move |it: Rc<Shard>| it.ask_group(it.group_route(&group), 0, work).await?;
        ask(&self.world, &self.coordinator(), call).await
    }

    async fn ask_and_wait<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut GroupCoordinator, &Env, Responder<T>) + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let group = self.group.clone();
        let call = async move |it: Rc<Shard>| {
            it.tell_group(it.group_route(&group), 0, work)
                .await
                .get()
                .await
        };
        ask(&self.world, &self.coordinator(), call).await
    }

    fn coordinator(&self) -> Address {
        Address::Coordinator(OFFSETS_TOPIC, self.group.clone())
    }

    async fn create_topic(&mut self) -> Option<String> {
        let name = format!("{}-{}", self.group, self.offsets.len());
        let create = Change::Create(NewTopic {
            name: name.clone(),
            replication_factor: Some(3),
            ..NewTopic::default()
        });
        let create =
            async |shard: Rc<Shard>| shard.change_topics(vec![create], false).await.remove(0);
        timeout(NODE_TIMEOUT / 4, self.world.any_machine().call(create)).await;
        self.world.image().topic_named(&name)?;
        self.offsets.insert(name.clone(), Possible::default());
        Some(name)
    }

    /// Joins, unless it is a member already. A member of a consumer group sends a heartbeat in
    /// either case.
    async fn join(&mut self) -> Result<(), ErrorCode> {
        let joined = match (self.is_classic, &self.id) {
            (true, Some(_)) => return Ok(()),
            (true, None) => self.join_classic().await,
            (false, _) => self.heartbeat().await,
        };
        self.has_requests_in_flight |=
            self.id.is_none() && joined == Err(ErrorCode::REQUEST_TIMED_OUT);
        self.id = Some(joined.inspect_err(|code| self.note_refusal(*code))?);
        Ok(())
    }

    async fn heartbeat(&self) -> Result<(String, i32), ErrorCode> {
        let request = ConsumerGroupHeartbeatRequest {
            group_id: self.group.clone(),
            member_id: "member".into(),
            member_epoch: self.id.as_ref().map_or(0, |(_, epoch)| *epoch),
            rebalance_timeout_ms: SESSION_TIMEOUT_MS,
            subscribed_topic_names: Some(self.offsets.keys().cloned().collect()),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        let send = |it: &mut GroupCoordinator, env: &Env| {
            (it.consumer_heartbeat(env, (request, 1), client())).map_err(|refusal| refusal.code)
        };
        Ok(("member".into(), self.ask(send).await?.member_epoch))
    }

    async fn join_classic(&self) -> Result<(String, i32), ErrorCode> {
        let request = JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: NODE_TIMEOUT.as_millis() as i32 / 2,
            group_instance_id: Some("instance".into()),
            protocol_type: "any".into(),
            protocols: vec![JoinGroupRequestProtocol {
                name: "any".into(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let join =
            |it: &mut GroupCoordinator, env: &Env, to| it.join(env, (request, 5), client(), to);
        let joined: JoinGroupResponse = self.ask_and_wait(join).await?;
        let id = unless_error(joined.error_code, (joined.member_id, joined.generation_id))?;
        let request = SyncGroupRequest {
            group_id: self.group.clone(),
            generation_id: id.1,
            member_id: id.0.clone(),
            ..Default::default()
        };
        let sync = move |it: &mut GroupCoordinator, env: &Env, to| it.sync(env, &request, to);
        let synced: SyncGroupResponse = self.ask_and_wait(sync).await?;
        unless_error(synced.error_code, id)
    }

    fn note_refusal(&mut self, code: ErrorCode) {
        let is_forgotten =
            [ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::GROUP_ID_NOT_FOUND].contains(&code);
        assert!(
            !is_forgotten || self.id.is_none() || self.has_requests_in_flight,
            "{OFFSET_LOSS}: its group has forgotten {:?}",
            self.id
        );
        if !code.is_retriable() {
            self.id = None;
        }
    }

    async fn commit(&mut self, topic: String) {
        let (offset, (member_id, epoch)) = (self.world.fresh_id(), self.id.clone().unwrap());
        let request = OffsetCommitRequest {
            group_id: self.group.clone(),
            generation_id_or_member_epoch: epoch,
            member_id,
            topics: vec![OffsetCommitRequestTopic {
                name: topic.clone(),
                partitions: vec![OffsetCommitRequestPartition {
                    committed_offset: offset,
                    ..Default::default()
                }],
                ..Default::default()
            }],
            ..Default::default()
        };
        let outcome = self
            .ask(move |it, env| unless_error(it.commit(env, &request, 9)?[0], ()))
            .await;
        let possible = self.offsets.get_mut(&topic).unwrap();
        match outcome {
            Ok(()) => (possible.acknowledged, possible.unknown) = (Some(offset), BTreeSet::new()),
            Err(ErrorCode::REQUEST_TIMED_OUT) => drop(possible.in_flight.insert(offset)),
            Err(code) => {
                possible.unknown.insert(offset);
                self.note_refusal(code);
            }
        }
    }

    async fn check_offsets(&self) -> Result<(), ErrorCode> {
        let asked = OffsetFetchRequestGroup {
            group_id: self.group.clone(),
            topics: None,
            ..Default::default()
        };
        // A deposed coordinator may answer a fetch from what it last knew, but can commit nothing.
        let probe = OffsetCommitRequest {
            group_id: format!("{}-probe", self.group),
            topics: vec![OffsetCommitRequestTopic {
                name: "topic0".into(),
                partitions: vec![Default::default()],
                ..Default::default()
            }],
            ..Default::default()
        };
        let fetch = move |it: &mut GroupCoordinator, env: &Env| {
            unless_error(it.commit(env, &probe, 9)?[0], ())?;
            it.fetch_offsets(asked, false)
        };
        let found = self.ask(fetch).await?;
        for (topic, possible) in &self.offsets {
            let found = found.iter().find(|it| it.name == *topic);
            let offset = found.map(|it| it.partitions[0].committed_offset);
            let is_unsettled =
                |it| possible.unknown.contains(&it) || possible.in_flight.contains(&it);
            assert!(
                offset == possible.acknowledged || offset.is_some_and(is_unsettled),
                "{OFFSET_LOSS}: {topic} has {offset:?}, not {:?}",
                possible.acknowledged
            );
        }
        Ok(())
    }
}
