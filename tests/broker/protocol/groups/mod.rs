//! Consumer groups on both protocols, and their offsets.

mod classic;
mod consumer;
mod offsets;

use kafka_protocol::messages::GroupId;

use crate::support::group::ClassicMember;
use crate::support::{Client, Target, Topic};

struct Scene {
    target: Target,
    client: Client,
    topic: Topic,
    group: GroupId,
}

impl Scene {
    fn new(partitions: i32) -> Self {
        let (target, mut client) = Target::start();
        Self {
            topic: client.create_topic(partitions, &[]),
            group: client.new_group(),
            target,
            client,
        }
    }

    fn classic(&self) -> ClassicMember {
        ClassicMember::new(self.target.connect(), &self.group, &self.topic)
    }

    fn await_state(&mut self, kind: &str, state: &str) {
        self.client.await_state(&self.group, kind, state);
    }
}
