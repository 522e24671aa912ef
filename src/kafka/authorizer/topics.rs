//! The APIs that are about topics.

use super::{Access, Authorize, Authorized, amend, pass, refusal};
use crate::auth::acl::CLUSTER_NAME;
use crate::auth::acl::Kind::{self, Topic};
use crate::auth::acl::Operation::{self, *};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Uuid};

pub(super) const DENIED: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;

impl Access<'_> {
    fn check_creation(self, name: &str) -> Result<(), ErrorCode> {
        match self.allows_on_cluster(Create) {
            true => Ok(()),
            false => self.check(Create, Topic, name),
        }
    }

    /// A topic given by an id that is unknown is left for the handler to say so.
    fn denies(self, operation: Operation, name: Option<&String>, id: Uuid) -> bool {
        let by_id = self.view.with_id(id).ok().map(|it| &it.topic.name);
        (name.into_iter().chain(by_id)).any(|name| self.check(operation, Topic, name).is_err())
    }
}

impl Authorize for FetchRequest {
    /// A session's topics are not in the request, so the handler calls [`Access::topic`].
    fn authorize(&mut self, _: Access<'_>, _: i16) -> Authorized<Self> {
        pass()
    }
}

impl Authorize for MetadataRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let may_create =
            self.allow_auto_topic_creation && access.shard.settings().auto_create_topics;
        let is_denied = |it: &mut MetadataRequestTopic| {
            let would_create = |name: &&String| may_create && access.view.named(name).is_err();
            let name = it.name.as_ref().filter(|_| it.topic_id == Uuid::ZERO);
            access.denies(Describe, name, it.topic_id)
                || (name.filter(would_create)).is_some_and(|it| access.check_creation(it).is_err())
        };
        let asked = self.topics.as_mut();
        let denied = asked.map_or_else(Vec::new, |it| it.extract_if(.., is_denied).collect());
        // In v0 a list that has become empty asks for all.
        let is_emptied = !denied.is_empty() && self.topics.as_ref().is_some_and(Vec::is_empty);
        amend(move |response: &mut MetadataResponse, access| {
            response.topics.retain_mut(|it| {
                let Some(name) = &it.name else { return true };
                access.narrow(&mut it.topic_authorized_operations, Topic, name);
                !is_emptied && access.shows(Topic, name)
            });
            let refused = denied.into_iter().map(|it| MetadataResponseTopic {
                name: it.name,
                topic_id: it.topic_id,
                ..refusal!(MetadataResponseTopic)(DENIED)
            });
            response.topics.extend(refused);
            access.narrow(
                &mut response.cluster_authorized_operations,
                Kind::Cluster,
                CLUSTER_NAME,
            );
        })
    }
}

impl Authorize for DescribeTopicPartitionsRequest {
    /// The handler leaves out what may not be seen, since it has to fill pages.
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(&mut self.topics, (Describe, Topic), |it| &it.name);
        let topics =
            Vec::from_iter(
                denied
                    .into_iter()
                    .map(|it| DescribeTopicPartitionsResponseTopic {
                        name: Some(it.name),
                        ..refusal!(DescribeTopicPartitionsResponseTopic)(DENIED)
                    }),
            );
        if self.topics.is_empty() && !topics.is_empty() {
            return Err(DescribeTopicPartitionsResponse {
                topics,
                ..Default::default()
            });
        }
        amend(|response: &mut DescribeTopicPartitionsResponse, access| {
            for it in &mut response.topics {
                let name = it.name.as_deref().unwrap_or_default();
                access.narrow(&mut it.topic_authorized_operations, Topic, name);
            }
            response.topics.extend(topics);
        })
    }
}

impl Authorize for CreateTopicsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = (self.topics).extract_if(.., |it| access.check_creation(&it.name).is_err());
        let refused = Vec::from_iter(denied.map(|it| CreatableTopicResult {
            name: it.name,
            ..refusal!(CreatableTopicResult)(DENIED)
        }));
        amend(|response: &mut CreateTopicsResponse, access| {
            for it in &mut response.topics {
                if it.error_code == ErrorCode::NONE
                    && !access.allows(DescribeConfigs, Topic, &it.name)
                {
                    (it.num_partitions, it.replication_factor) = (-1, -1);
                    (it.configs, it.topic_config_error_code) = (None, DENIED);
                }
            }
            response.topics.extend(refused);
        })
    }
}

impl Authorize for DeleteTopicsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let by_name = access.take_denied(&mut self.topic_names, (Delete, Topic), |it| it);
        let others = (self.topics).extract_if(.., |it| {
            access.denies(Delete, it.name.as_ref(), it.topic_id)
        });
        let denied = (by_name.into_iter().map(|name| (Some(name), Uuid::ZERO)))
            .chain(others.map(|it| (it.name, it.topic_id)));
        let refused = Vec::from_iter(denied.map(|(name, topic_id)| DeletableTopicResult {
            name,
            topic_id,
            ..refusal!(DeletableTopicResult)(DENIED)
        }));
        amend(|response: &mut DeleteTopicsResponse, _| response.responses.extend(refused))
    }
}

impl Authorize for CreatePartitionsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(&mut self.topics, (Alter, Topic), |it| &it.name);
        let refused = denied.into_iter().map(|it| CreatePartitionsTopicResult {
            name: it.name,
            ..refusal!(CreatePartitionsTopicResult)(DENIED)
        });
        amend(|response: &mut CreatePartitionsResponse, _| response.results.extend(refused))
    }
}

/// For requests that list partitions under `topics`, and responses that do.
macro_rules! by_partition {
    ($($Request:ident => $Response:ident, $Answer:ident: $operation:ident on $name:ident,
        $partitions:ident |$asked:ident| $refused:expr;)*) => {$(
        impl Authorize for $Request {
            fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
                let denied = access.take_denied(&mut self.topics, ($operation, Topic), |it| &it.$name);
                let refused = denied.into_iter().map(|it| $Answer {
                    $name: it.$name,
                    partitions: it.$partitions.into_iter().map(|$asked| $refused).collect(),
                });
                amend(|response: &mut $Response, _| response.topics.extend(refused))
            }
        }
    )*};
}

by_partition! {
    ListOffsetsRequest => ListOffsetsResponse, ListOffsetsTopicResponse: Describe on name,
    partitions |it| ListOffsetsPartitionResponse {
        partition_index: it.partition_index,
        ..refusal!(ListOffsetsPartitionResponse)(DENIED)
    };
    OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, OffsetForLeaderTopicResult: Describe on topic,
    partitions |it| EpochEndOffset {
        partition: it.partition,
        ..refusal!(EpochEndOffset)(DENIED)
    };
    DeleteRecordsRequest => DeleteRecordsResponse, DeleteRecordsTopicResult: Delete on name,
    partitions |it| DeleteRecordsPartitionResult {
        partition_index: it.partition_index,
        low_watermark: -1,
        error_code: DENIED,
    };
    DescribeProducersRequest => DescribeProducersResponse, DescribeProducersTopicResponse: Read on name,
    partition_indexes |partition_index| DescribeProducersPartitionResponse {
        partition_index,
        ..refusal!(DescribeProducersPartitionResponse)(DENIED)
    };
}
