//! The APIs that are about the cluster, its settings and its security.

use std::collections::BTreeSet;

use super::{Access, Authorize, Authorized, amend, denial, pass, refusal, whole};
use crate::auth::acl::Operation::{self, *};
use crate::auth::acl::{CLUSTER_NAME, Kind};
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const DENIED: ErrorCode = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;

macro_rules! open_to_all {
    ($($Request:ident),*) => {$(
        impl Authorize for $Request {
            fn authorize(&mut self, _: Access<'_>, _: i16) -> Authorized<Self> {
                pass()
            }
        }
    )*};
}

open_to_all!(
    ApiVersionsRequest,
    SaslHandshakeRequest,
    SaslAuthenticateRequest,
    GetTelemetrySubscriptionsRequest,
    PushTelemetryRequest,
    // Its handler checks each topic.
    ListRecordAgesRequest
);

whole! {
    DescribeLogDirsRequest => DescribeLogDirsResponse: |_, access| access.check_cluster(Describe);
    DescribeQuorumRequest => DescribeQuorumResponse: |_, access| access.check_cluster(Describe);
    ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse: |_, access| access.check_cluster(Describe);
    DescribeAclsRequest => DescribeAclsResponse: |_, access| access.check_cluster(Describe);
    DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse: |_, access| access.check_cluster(Describe);
    DescribeClientQuotasRequest => DescribeClientQuotasResponse: |_, access| access.check_cluster(DescribeConfigs);
    AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse: |_, access| access.check_cluster(Alter);
    ListConfigResourcesRequest => ListConfigResourcesResponse: |_, access| access.check_cluster(DescribeConfigs);
    PlanReassignmentsRequest => PlanReassignmentsResponse: |it, access| {
        access.check_cluster(if it.validate_only { Describe } else { Alter })
    };
    DescribeRemoteStorageRequest => DescribeRemoteStorageResponse: |_, access| access.check_cluster(Describe);
    DescribeTrafficRequest => DescribeTrafficResponse: |_, access| access.check_cluster(Describe);
    UpdateFeaturesRequest => UpdateFeaturesResponse: |_, access| access.check_cluster(Alter);
    UnregisterBrokerRequest => UnregisterBrokerResponse: |_, access| access.check_cluster(Alter);
    AddRaftVoterRequest => AddRaftVoterResponse: |_, access| access.check_cluster(Alter);
    RemoveRaftVoterRequest => RemoveRaftVoterResponse: |_, access| access.check_cluster(Alter);
}

/// For requests that are refused as a whole, with an error for each of their items.
macro_rules! itemised {
    ($($Request:ident => $Response:ident: $operation:ident, $field:ident |$request:ident| $items:expr;)*) => {$(
        impl Authorize for $Request {
            fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
                let $request = self;
                access.check_cluster($operation).map_err(|_| $Response {
                    $field: $items.collect(),
                    ..Default::default()
                })?;
                pass()
            }
        }
    )*};
}

itemised! {
    CreateAclsRequest => CreateAclsResponse: Alter, results |it| {
        it.creations.iter().map(|_| refusal!(AclCreationResult)(DENIED))
    };
    DeleteAclsRequest => DeleteAclsResponse: Alter, filter_results |it| {
        it.filters.iter().map(|_| refusal!(DeleteAclsFilterResult)(DENIED))
    };
    AlterClientQuotasRequest => AlterClientQuotasResponse: AlterConfigs, entries |it| {
        it.entries.drain(..).map(|it| AlteredQuota {
            entity: it.entity,
            ..refusal!(AlteredQuota)(DENIED)
        })
    };
    AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse: Alter, results |it| {
        let deleted = it.deletions.drain(..).map(|it| it.name);
        let users = BTreeSet::from_iter(deleted.chain(it.upsertions.drain(..).map(|it| it.name)));
        users.into_iter().map(|user| AlteredUser {
            user,
            ..refusal!(AlteredUser)(DENIED)
        })
    };
}

impl Authorize for AlterReplicaLogDirsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let refuse = |code| crate::kafka::api::alter_replica_log_dirs::answer(self, |_, _, _| code);
        access.check_cluster(Alter).map_err(refuse)?;
        pass()
    }
}

impl Authorize for ElectLeadersRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let partition = |partition_id| PartitionResult {
            partition_id,
            ..refusal!(PartitionResult)(DENIED)
        };
        let topic = |it: ElectionTopic| ReplicaElectionResult {
            topic: it.topic,
            partition_result: it.partitions.into_iter().map(partition).collect(),
        };
        access
            .check_cluster(Alter)
            .map_err(|code| ElectLeadersResponse {
                replica_election_results: self
                    .topic_partitions
                    .take()
                    .into_iter()
                    .flatten()
                    .map(topic)
                    .collect(),
                ..refusal!(ElectLeadersResponse)(code)
            })?;
        pass()
    }
}

impl Authorize for DescribeClusterRequest {
    /// It tells no more than Metadata does.
    fn authorize(&mut self, _: Access<'_>, _: i16) -> Authorized<Self> {
        amend(|response: &mut DescribeClusterResponse, access| {
            access.narrow(
                &mut response.cluster_authorized_operations,
                Kind::Cluster,
                CLUSTER_NAME,
            );
        })
    }
}

impl Authorize for FindCoordinatorRequest {
    fn authorize(&mut self, access: Access<'_>, version: i16) -> Authorized<Self> {
        let kind = match self.key_type {
            1 => Kind::TransactionalId,
            _ => Kind::Group,
        };
        if version < 4 {
            access
                .check(Describe, kind, &self.key)
                .map_err(|code| FindCoordinatorResponse {
                    node_id: -1,
                    port: -1,
                    ..refusal!(FindCoordinatorResponse)(code)
                })?;
        }
        let denied = access.take_denied(&mut self.coordinator_keys, (Describe, kind), |it| it);
        let refused = denied.into_iter().map(move |key| Coordinator {
            key,
            node_id: -1,
            port: -1,
            ..refusal!(Coordinator)(denial(kind))
        });
        amend(|response: &mut FindCoordinatorResponse, _| response.coordinators.extend(refused))
    }
}

impl Access<'_> {
    fn check_settings(self, operation: Operation, kind: i8, name: &str) -> Result<(), ErrorCode> {
        match kind {
            TOPIC_RESOURCE => self.check(operation, Kind::Topic, name),
            GROUP_RESOURCE => self.check(operation, Kind::Group, name),
            _ => self.check_cluster(operation),
        }
    }
}

macro_rules! settings {
    ($($Request:ident => $Response:ident: $operation:ident, $field:ident of $Answer:ident;)*) => {$(
        impl Authorize for $Request {
            fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
                let mut refused = Vec::new();
                self.resources.retain(|it| {
                    let outcome = access.check_settings($operation, it.resource_type, &it.resource_name);
                    refused.extend(outcome.err().map(|code| $Answer {
                        resource_type: it.resource_type,
                        resource_name: it.resource_name.clone(),
                        ..refusal!($Answer)(code)
                    }));
                    outcome.is_ok()
                });
                amend(|response: &mut $Response, _| response.$field.extend(refused))
            }
        }
    )*};
}

settings! {
    DescribeConfigsRequest => DescribeConfigsResponse: DescribeConfigs, results of DescribeConfigsResult;
    AlterConfigsRequest => AlterConfigsResponse: AlterConfigs, responses of AlterConfigsResourceResponse;
    IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse: AlterConfigs, responses of AlterConfigsResourceResponse;
}
