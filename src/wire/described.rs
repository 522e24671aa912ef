//! A group as people are shown it, from the description that its protocol gives.

use std::collections::BTreeMap;

use serde::Serialize;

use super::embedded::{self, PROTOCOL_TYPE};
use super::messages::*;

#[derive(Serialize)]
pub(crate) struct Group {
    pub(crate) group: String,
    pub(crate) coordinator: i32,
    /// `classic`, `consumer` or `share`.
    pub(crate) protocol: &'static str,
    pub(crate) state: String,
    pub(crate) assignor: String,
    pub(crate) members: Vec<Member>,
}

#[derive(Serialize)]
pub(crate) struct Member {
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) host: String,
    /// By topic.
    pub(crate) partitions: BTreeMap<String, Vec<i32>>,
}

/// On the wire it follows a slash, as Java prints an address.
fn plain(host: &str) -> String {
    host.trim_start_matches('/').to_owned()
}

impl Group {
    pub(crate) fn of_consumers(found: ConsumerGroupDescribedGroup, coordinator: i32) -> Self {
        let members = found.members.into_iter().map(|it| Member {
            partitions: (it.assignment.topic_partitions.into_iter())
                .map(|it| (it.topic_name, it.partitions))
                .collect(),
            member_id: it.member_id,
            instance_id: it.instance_id,
            client_id: it.client_id,
            host: plain(&it.client_host),
        });
        Self {
            members: members.collect(),
            group: found.group_id,
            protocol: "consumer",
            state: found.group_state,
            assignor: found.assignor_name,
            coordinator,
        }
    }

    pub(crate) fn of_share(found: ShareGroupDescribedGroup, coordinator: i32) -> Self {
        let members = found
            .members
            .into_iter()
            .map(|it| ConsumerGroupDescribeMember {
                member_id: it.member_id,
                client_id: it.client_id,
                client_host: it.client_host,
                assignment: it.assignment,
                ..Default::default()
            });
        let alike = ConsumerGroupDescribedGroup {
            members: members.collect(),
            group_id: found.group_id,
            group_state: found.group_state,
            assignor_name: found.assignor_name,
            ..Default::default()
        };
        Self {
            protocol: "share",
            ..Self::of_consumers(alike, coordinator)
        }
    }

    pub(crate) fn is_share(&self) -> bool {
        self.protocol == "share"
    }

    pub(crate) fn of_classic(found: DescribedGroup, coordinator: i32) -> Self {
        let members = found.members.into_iter().map(|it| {
            let assigned = (found.protocol_type == PROTOCOL_TYPE)
                .then(|| embedded::assigned(&it.member_assignment));
            Member {
                partitions: (assigned.into_iter().flatten())
                    .map(|it| (it.topic, it.partitions))
                    .collect(),
                member_id: it.member_id,
                instance_id: it.group_instance_id,
                client_id: it.client_id,
                host: plain(&it.client_host),
            }
        });
        Self {
            members: members.collect(),
            protocol: "classic",
            group: found.group_id,
            state: found.group_state,
            assignor: found.protocol_data,
            coordinator,
        }
    }
}
