//! Every API in every version, in both directions, against the oracle.

use std::fmt::Debug;

use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::messages as oracle;
use kafka_protocol::protocol::{self, Decodable, Encodable, HeaderVersion};

use super::debug_tree::assert_same_fields;
use super::{Sample, mutate};
use crate::wire::{self, Output, Request, messages};

const SEEDS: u64 = 24;
const MUTATIONS: usize = 16;

macro_rules! apis {
    ($($test:ident: $request:ident,)*) => {$(
        #[test]
        fn $test() {
            check::<messages::$request, oracle::$request>();
        }
    )*};
}

apis! {
    add_offsets_to_txn: AddOffsetsToTxnRequest,
    add_partitions_to_txn: AddPartitionsToTxnRequest,
    add_raft_voter: AddRaftVoterRequest,
    alter_client_quotas: AlterClientQuotasRequest,
    alter_configs: AlterConfigsRequest,
    alter_partition_reassignments: AlterPartitionReassignmentsRequest,
    alter_user_scram_credentials: AlterUserScramCredentialsRequest,
    alter_replica_log_dirs: AlterReplicaLogDirsRequest,
    api_versions: ApiVersionsRequest,
    get_telemetry_subscriptions: GetTelemetrySubscriptionsRequest,
    list_config_resources: ListConfigResourcesRequest,
    push_telemetry: PushTelemetryRequest,
    update_features: UpdateFeaturesRequest,
    share_group_heartbeat: ShareGroupHeartbeatRequest,
    share_group_describe: ShareGroupDescribeRequest,
    share_fetch: ShareFetchRequest,
    share_acknowledge: ShareAcknowledgeRequest,
    describe_share_group_offsets: DescribeShareGroupOffsetsRequest,
    alter_share_group_offsets: AlterShareGroupOffsetsRequest,
    delete_share_group_offsets: DeleteShareGroupOffsetsRequest,
    consumer_group_describe: ConsumerGroupDescribeRequest,
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest,
    create_acls: CreateAclsRequest,
    create_partitions: CreatePartitionsRequest,
    create_topics: CreateTopicsRequest,
    delete_acls: DeleteAclsRequest,
    delete_groups: DeleteGroupsRequest,
    delete_records: DeleteRecordsRequest,
    delete_topics: DeleteTopicsRequest,
    describe_acls: DescribeAclsRequest,
    describe_client_quotas: DescribeClientQuotasRequest,
    describe_cluster: DescribeClusterRequest,
    describe_configs: DescribeConfigsRequest,
    describe_groups: DescribeGroupsRequest,
    describe_log_dirs: DescribeLogDirsRequest,
    describe_producers: DescribeProducersRequest,
    describe_quorum: DescribeQuorumRequest,
    describe_topic_partitions: DescribeTopicPartitionsRequest,
    describe_transactions: DescribeTransactionsRequest,
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest,
    elect_leaders: ElectLeadersRequest,
    end_txn: EndTxnRequest,
    fetch: FetchRequest,
    find_coordinator: FindCoordinatorRequest,
    heartbeat: HeartbeatRequest,
    incremental_alter_configs: IncrementalAlterConfigsRequest,
    init_producer_id: InitProducerIdRequest,
    join_group: JoinGroupRequest,
    leave_group: LeaveGroupRequest,
    list_groups: ListGroupsRequest,
    list_offsets: ListOffsetsRequest,
    list_partition_reassignments: ListPartitionReassignmentsRequest,
    list_transactions: ListTransactionsRequest,
    metadata: MetadataRequest,
    offset_commit: OffsetCommitRequest,
    offset_delete: OffsetDeleteRequest,
    offset_fetch: OffsetFetchRequest,
    offset_for_leader_epoch: OffsetForLeaderEpochRequest,
    produce: ProduceRequest,
    remove_raft_voter: RemoveRaftVoterRequest,
    sasl_authenticate: SaslAuthenticateRequest,
    sasl_handshake: SaslHandshakeRequest,
    sync_group: SyncGroupRequest,
    txn_offset_commit: TxnOffsetCommitRequest,
    unregister_broker: UnregisterBrokerRequest,
    write_txn_markers: WriteTxnMarkersRequest,
}

#[test]
fn produce_outline() {
    check::<messages::ProduceOutline, oracle::ProduceRequest>();
}

fn check<R, O>()
where
    R: Request<Response: Sample + Default + Debug + PartialEq>
        + Sample
        + Default
        + Debug
        + PartialEq,
    O: protocol::Request<Response: Default + Debug> + Default + Debug,
{
    assert_eq!(R::KEY, O::KEY);
    // The oracle stops at Kafka 4.1. Later versions are checked against Kafka's own client.
    let versions = O::VERSIONS.min..=O::VERSIONS.max;
    assert!(R::VERSIONS.start() == versions.start() && R::VERSIONS.contains(versions.end()));
    assert_same_fields(&R::default(), &O::default(), R::NAME);
    assert_same_fields(&R::Response::default(), &O::Response::default(), R::NAME);

    for (version, seed) in versions.flat_map(|version| (0..SEEDS).map(move |s| (version, s))) {
        let context = format!("{} v{version} seed {seed}", R::NAME);
        let rng = &mut Rng::with_seed(seed);
        let id = rng.i32(..);

        let request = R::sample(rng, version, false);
        let mut out = Output::default();
        wire::encode_request(&mut out, id, version, "client", &request);
        let (header, frame) =
            through_oracle::<oracle::RequestHeader, O>(out, version, &request, &context);
        let sent = (
            header.request_api_key,
            header.request_api_version,
            header.correlation_id,
        );
        assert_eq!(sent, (R::KEY, version, id), "{context}");
        // Into a request of another version, of which nothing may remain.
        let other_version = rng.i16(R::VERSIONS);
        let spare = R::sample(rng, other_version, false);
        let decoded = wire::decode_request_into(spare, &frame, usize::MAX).expect(&context);
        assert_eq!(
            (&decoded.body, decoded.client_id),
            (&request, &b"client"[..]),
            "{context}"
        );
        damage(
            rng,
            &frame,
            |frame| wire::decode_request::<R>(&frame, 1000).is_ok(),
            &context,
        );

        let response = R::Response::sample(rng, version, false);
        let mut out = Output::default();
        wire::encode_response::<R>(&mut out, id, version, &response);
        let (header, frame) = through_oracle::<oracle::ResponseHeader, O::Response>(
            out, version, &response, &context,
        );
        assert_eq!(header.correlation_id, id, "{context}");
        let decode = |frame| wire::decode_response::<R>(frame, version, 1000);
        assert_eq!(decode(frame.clone()), Ok((id, response)), "{context}");
        damage(rng, &frame, |frame| decode(frame).is_ok(), &context);
    }
}

/// The oracle must read our frame as the same fields, and write it back as the same bytes.
fn through_oracle<H, B>(out: Output, version: i16, ours: &impl Debug, context: &str) -> (H, Bytes)
where
    H: Decodable + Encodable,
    B: Decodable + Encodable + HeaderVersion + Debug,
{
    let mut frame = Bytes::from(out.bytes);
    assert_eq!(frame.get_u32() as usize, frame.len(), "{context}");
    let mut input = frame.clone();
    let header = H::decode(&mut input, B::header_version(version)).expect(context);
    let body = B::decode(&mut input, version).expect(context);
    assert_same_fields(ours, &body, context);

    let mut rewritten = Vec::new();
    header
        .encode(&mut rewritten, B::header_version(version))
        .expect(context);
    body.encode(&mut rewritten, version).expect(context);
    assert_eq!(rewritten, frame, "{context}");
    (header, rewritten.into())
}

/// A truncated frame must be refused. A mutated one may decode or not, but must not panic.
fn damage(rng: &mut Rng, frame: &Bytes, decodes: impl Fn(Bytes) -> bool, context: &str) {
    for _ in 0..MUTATIONS {
        assert!(
            !decodes(frame.slice(..rng.usize(..frame.len()))),
            "{context}"
        );
        let mut mutated = frame.to_vec();
        mutate(rng, &mut mutated, 0);
        decodes(mutated.into());
    }
}
