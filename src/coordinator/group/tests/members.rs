//! Well-behaved clients of both protocols, whose replies can be lost.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;

use super::{GROUP, World};
use crate::coordinator::Responder;
use crate::coordinator::group::Client;
use crate::coordinator::group::partitions::{
    Partitions, by_name, by_topic, from_names, from_topics,
};
use crate::wire::embedded::{Assignment, PROTOCOL_TYPE, Subscription};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Versioned};

const SESSION_MS: i32 = 45_000;
const REBALANCE_MS: i32 = 60_000;

/// A reply on its way. Its only other owner is the coordinator.
struct Awaited<T>(Rc<RefCell<Option<T>>>);

impl<T: 'static> Awaited<T> {
    fn new() -> (Self, Responder<T>) {
        let slot = Rc::new(RefCell::new(None));
        (
            Self(slot.clone()),
            Box::new(move |it| *slot.borrow_mut() = Some(it)),
        )
    }

    fn is_over(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

#[derive(Default)]
enum Stage {
    #[default]
    Outside,
    Joining(Awaited<JoinGroupResponse>),
    Syncing(Awaited<SyncGroupResponse>),
    Inside,
}

#[derive(Default)]
pub(super) struct Member {
    pub(super) is_classic: bool,
    pub(super) id: String,
    pub(super) instance: Option<String>,
    pub(super) topics: Vec<String>,
    pub(super) assignor: Option<String>,
    pub(super) owned: Partitions,
    epoch: i32,
    stage: Stage,
    /// An assignment that it has yet to act on.
    told: Option<Partitions>,
    must_say_all: bool,
}

pub(super) fn client() -> Client {
    Client {
        restricted_user: None,
        id: "client".to_owned(),
        host: "/127.0.0.1".to_owned(),
    }
}

impl Member {
    pub(super) fn step(&mut self, world: &mut World, rng: &mut Rng, is_reply_lost: bool) {
        if self.is_classic {
            return self.classic_step(world, is_reply_lost);
        }
        if let Some(told) = self.told.take_if(|_| rng.bool()) {
            (self.owned, self.must_say_all) = (told, true);
        }
        let says_all = self.told.is_none() && (self.must_say_all || self.epoch == 0);
        let mut request = self.consumer_request(self.epoch);
        if says_all {
            request.rebalance_timeout_ms = REBALANCE_MS;
            request.subscribed_topic_names = Some(self.topics.clone());
            request.server_assignor = self.assignor.clone();
            request.topic_partitions = Some(by_topic(&self.owned));
        }
        let reply = world.run(|it, env| it.consumer_heartbeat(env, (request, 1), client()));
        self.must_say_all = is_reply_lost || (self.must_say_all && !says_all);
        match reply {
            _ if is_reply_lost => {}
            Ok(response) => {
                self.epoch = response.member_epoch;
                if let Some(assignment) = response.assignment {
                    self.told = Some(from_topics(&assignment.topic_partitions));
                }
            }
            Err(refusal) => {
                assert_ne!(refusal.code, ErrorCode::INVALID_REQUEST, "{refusal:?}");
                (self.epoch, self.owned, self.told) = (0, Partitions::new(), None);
            }
        }
    }

    pub(super) fn consumer_request(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group_id: GROUP.to_owned(),
            member_id: self.id.clone(),
            instance_id: self.instance.clone(),
            member_epoch,
            ..Default::default()
        }
    }

    pub(super) fn subscribe(&mut self, topics: Vec<String>) {
        (self.topics, self.must_say_all) = (topics, true);
        if self.is_classic {
            self.rejoin(ErrorCode::NONE);
        }
    }

    pub(super) fn leave(self, world: &mut World) {
        let who = MemberIdentity {
            member_id: self.id.clone(),
            ..Default::default()
        };
        let request = self.consumer_request(if self.instance.is_some() { -2 } else { -1 });
        world.run(|it, env| match self.is_classic {
            true => drop(it.leave(env, GROUP, &[who])),
            false => drop(it.consumer_heartbeat(env, (request, 1), client())),
        });
    }

    /// Eager: it gives up everything first.
    fn rejoin(&mut self, cause: ErrorCode) {
        self.owned.clear();
        self.stage = Stage::Outside;
        if cause == ErrorCode::UNKNOWN_MEMBER_ID {
            self.id.clear();
        }
    }

    fn classic_step(&mut self, world: &mut World, is_reply_lost: bool) {
        match &self.stage {
            Stage::Outside => self.join(world),
            Stage::Joining(reply) if reply.is_over() => match reply.0.take() {
                Some(joined) if !is_reply_lost => self.sync(world, joined),
                _ => self.rejoin(ErrorCode::NONE),
            },
            Stage::Syncing(reply) if reply.is_over() => match reply.0.take() {
                Some(synced) if !is_reply_lost && synced.error_code == ErrorCode::NONE => {
                    let parsed = Assignment::parse(&synced.assignment, 100).unwrap_or_default();
                    self.owned = from_names(&parsed.1.assigned_partitions, &world.image);
                    self.stage = Stage::Inside;
                }
                other => self.rejoin(other.unwrap_or_default().error_code),
            },
            Stage::Inside => {
                let request = HeartbeatRequest {
                    group_id: GROUP.to_owned(),
                    generation_id: self.epoch,
                    member_id: self.id.clone(),
                    ..Default::default()
                };
                if let Err(code) = world.run(|it, env| it.heartbeat(env, &request)) {
                    self.rejoin(code);
                }
            }
            _ => {}
        }
    }

    fn join(&mut self, world: &mut World) {
        let subscription = Subscription {
            topics: self.topics.clone(),
            ..Default::default()
        };
        let request = JoinGroupRequest {
            group_id: GROUP.to_owned(),
            session_timeout_ms: SESSION_MS,
            rebalance_timeout_ms: REBALANCE_MS,
            member_id: self.id.clone(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocols: vec![JoinGroupRequestProtocol {
                name: "dealt".to_owned(),
                metadata: subscription.to_bytes(3),
            }],
            ..Default::default()
        };
        let (reply, responder) = Awaited::new();
        world.run(|it, env| it.join(env, (request, 9), client(), responder));
        self.stage = Stage::Joining(reply);
    }

    fn sync(&mut self, world: &mut World, joined: JoinGroupResponse) {
        self.id = joined.member_id;
        if joined.error_code != ErrorCode::NONE {
            return self.rejoin(joined.error_code);
        }
        self.epoch = joined.generation_id;
        let request = SyncGroupRequest {
            group_id: GROUP.to_owned(),
            generation_id: self.epoch,
            member_id: self.id.clone(),
            assignments: assign_round_robin(&joined.members, world),
            ..Default::default()
        };
        let (reply, responder) = Awaited::new();
        world.run(|it, env| it.sync(env, &request, responder));
        self.stage = Stage::Syncing(reply);
    }
}

/// A leader's work: each topic's partitions go round the members that want it.
fn assign_round_robin(
    members: &[JoinGroupResponseMember],
    world: &World,
) -> Vec<SyncGroupRequestAssignment> {
    let mut assignments = vec![Partitions::new(); members.len()];
    for topic in world.image.topics.values() {
        let wants = |&index_of_member: &usize| {
            let (_, subscription) =
                Subscription::parse(&members[index_of_member].metadata, 100).unwrap();
            subscription.topics.contains(&topic.name)
        };
        let subscribers: Vec<_> = (0..members.len()).filter(wants).collect();
        for (index, &index_of_member) in
            (0..topic.partitions.len() as i32).zip(subscribers.iter().cycle())
        {
            assignments[index_of_member].insert((topic.id, index));
        }
    }
    let assign = |(member, owned): (&JoinGroupResponseMember, Partitions)| {
        let assignment = Assignment {
            assigned_partitions: by_name(&owned, &world.image),
            user_data: None,
        };
        SyncGroupRequestAssignment {
            member_id: member.member_id.clone(),
            assignment: assignment.to_bytes(3),
        }
    };
    members.iter().zip(assignments).map(assign).collect()
}
