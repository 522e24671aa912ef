//! Altering and deleting topics and groups.

use std::collections::BTreeMap;

use super::search::{Cursor, Position};
use super::{CLIENT_ID, Error, Gateway, Kind, Result, only};
use crate::admin::{self, ClassicMember};
use crate::auth::acl::{self, Operation};
use crate::kafka::audit;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const TIMEOUT_MS: i32 = 30_000;

impl Gateway {
    pub(crate) async fn delete_topic(&self, name: &str) -> Result<()> {
        self.topic(name, false).await?;
        let mut request = admin::delete_topic(name, TIMEOUT_MS);
        // A call is not encoded, which would leave out the older versions' field.
        request.topic_names.clear();
        let result = only(self.call(self.own_node(), 6, &request).await?.responses)?;
        Error::check(result.error_code, result.error_message, || {
            format!("delete topic {name}")
        })
    }

    /// `None` returns a setting to its default.
    pub(crate) async fn configure(
        &self,
        name: &str,
        edits: BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        let request = admin::alter_topic_configs(&[(name.to_owned(), edits)], false);
        let result = only(self.call(self.own_node(), 1, &request).await?.responses)?;
        Error::check(result.error_code, result.error_message, || {
            format!("alter topic {name}")
        })
    }

    pub(crate) async fn grow(&self, name: &str, count: i32) -> Result<()> {
        let topics = vec![CreatePartitionsTopic {
            name: name.to_owned(),
            count,
            assignments: None,
        }];
        let request = CreatePartitionsRequest {
            topics,
            timeout_ms: TIMEOUT_MS,
            validate_only: false,
        };
        let result = only(self.call(self.own_node(), 3, &request).await?.results)?;
        Error::check(result.error_code, result.error_message, || {
            format!("add partitions to topic {name}")
        })
    }

    /// Each partition's log start offset, and `position` in it. It fails unless all are known, and an
    /// offset must lie within the log.
    pub(crate) async fn place(
        &self,
        topic: &str,
        indexes: &[i32],
        position: &Position,
    ) -> Result<BTreeMap<i32, (i64, i64)>> {
        let resolved = self.resolve(topic, indexes, position, false).await;
        let place = |index: &i32| {
            let unknown = || {
                Error::new(
                    Kind::Unavailable,
                    format!("partition {index} of {topic} has no leader that answers"),
                )
            };
            let (log, offset) = resolved.get(index).ok_or_else(unknown)?;
            let asked = match position {
                Position::Offset(asked) => Some(asked),
                Position::Offsets(all) => all.get(index),
                _ => None,
            };
            match asked.filter(|it| **it > log.end || **it < 0) {
                Some(asked) => Err(Error::invalid(format!(
                    "partition {index} of {topic} ends at offset {}, and has no offset {asked}",
                    log.end
                ))),
                None => Ok((*index, (log.start, *offset))),
            }
        };
        indexes.iter().map(place).collect()
    }

    pub(crate) async fn trim(&self, topic: &str, starts: &Cursor) -> Result<()> {
        self.retry_idempotent(async || {
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            for (&partition_index, &offset) in starts {
                by_leader
                    .entry(self.leader(topic, partition_index)?)
                    .or_default()
                    .push(DeleteRecordsPartition {
                        partition_index,
                        offset,
                    });
            }
            for (node, partitions) in by_leader {
                let request = DeleteRecordsRequest {
                    topics: vec![DeleteRecordsTopic {
                        name: topic.to_owned(),
                        partitions,
                    }],
                    timeout_ms: TIMEOUT_MS,
                };
                for it in only(self.call(node, 2, &request).await?.topics)?.partitions {
                    let message = (it.error_code == ErrorCode::POLICY_VIOLATION)
                        .then(|| "its cleanup.policy does not delete".to_owned());
                    Error::check(it.error_code, message, || {
                        format!("trim partition {} of {topic}", it.partition_index)
                    })?;
                }
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn seek(&self, group: &str, topic: &str, offsets: &Cursor) -> Result<()> {
        self.authorize(Operation::Read, acl::Kind::Group, group)?;
        if self.is_share_group(group).await {
            let offsets = offsets
                .iter()
                .map(|(index, offset)| (admin::Partition::new(topic, *index), *offset));
            return self.alter_share_offsets(group, &offsets.collect()).await;
        }
        let request = ClassicMember::new(group)
            .commit(vec![admin::commit_topic(topic.to_owned(), offsets.clone())]);
        self.commit_without_joining(&request).await?;
        let each = Vec::from_iter(
            offsets
                .iter()
                .map(|(index, offset)| format!("{topic}-{index} to {offset}")),
        );
        let change = format!("set offsets of group {group} [{}]", each.join(", "));
        audit::log(
            (&self.principal.borrow(), CLIENT_ID),
            "OffsetCommit",
            (change, ErrorCode::NONE),
        );
        Ok(())
    }

    pub(crate) async fn delete_group(&self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest {
            groups_names: vec![group.to_owned()],
        };
        self.retrying(&[Kind::Unavailable], async || {
            match only(self.call_coordinator(group, 2, &request).await?.1.results)?.error_code {
                ErrorCode::NON_EMPTY_GROUP => Err(Error::new(
                    Kind::Conflict,
                    "the group has live members; stop them first",
                )),
                code => Error::check(code, None, || "delete the group".into()),
            }
        })
        .await
    }
}
