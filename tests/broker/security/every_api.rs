//! Every advertised API, in every version, without a login and without each ACL that it needs.

use std::collections::BTreeSet;
use std::fmt::Debug;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::*;
use crate::support::request::{self, BROKER_RESOURCE, TOPIC_RESOURCE, topic_name};
use crate::support::transaction::Transactor;
use crate::support::{LATEST, Topic, batch, group};

const TOPIC_READ: Need = (READ, TOPIC, "t");
const TOPIC_WRITE: Need = (WRITE, TOPIC, "t");
const TOPIC_DESCRIBE: Need = (DESCRIBE, TOPIC, "t");
const GROUP_READ: Need = (READ, GROUP, "g");
const GROUP_DESCRIBE: Need = (DESCRIBE, GROUP, "g");
const TRANSACT: Need = (WRITE, TRANSACTION, "x");

/// Sends a request in one version, and returns the reply as text, unless the connection closes.
type Ask<'a> = &'a dyn Fn(&mut Client, i16) -> Option<String>;

fn has_denial(reply: &str) -> bool {
    let codes = [29, 30, 31, 53].into_iter();
    (codes.flat_map(|code| [",", " "].map(|end| format!("error_code: {code}{end}"))))
        .any(|it| reply.contains(&it))
}

struct Table {
    broker: Broker,
    admin: Client,
    covered: BTreeSet<(i16, i16)>,
}

impl Table {
    fn check(
        &mut self,
        (key, versions): (i16, Vec<i16>),
        needs: &[Need],
        ask: Ask,
        is_refusal: fn(&str) -> bool,
    ) {
        let (what, mut ann) = (
            format!("API {key} v{versions:?}"),
            self.broker.connect_as("ann"),
        );
        for &version in &versions {
            assert_eq!(
                ask(&mut self.broker.connect(), version),
                None,
                "{what} without a login"
            );
            self.covered.insert((key, version));
        }
        self.admin.assert_needs(&what, needs, || {
            let replies = Vec::from_iter(
                versions
                    .iter()
                    .map(|version| ask(&mut ann, *version).unwrap()),
            );
            let verdicts = BTreeSet::from_iter(replies.iter().map(|it| is_refusal(it)));
            assert_eq!(verdicts.len(), 1, "{what}: {replies:#?}");
            verdicts.contains(&true)
        });
    }

    fn row_where<R: Request<Response: Debug>>(
        &mut self,
        versions: impl std::ops::RangeBounds<i16>,
        needs: &[Need],
        is_refusal: fn(&str) -> bool,
        request: impl Fn(i16) -> R,
    ) {
        let ask = |client: &mut Client, version| {
            let payload = client.encode(&request(version), version);
            client.write(&crate::support::frame(&payload)).ok()?;
            client
                .try_receive::<R>()
                .ok()
                .map(|reply| format!("{reply:?}"))
        };
        let versions = (R::VERSIONS.min..=R::VERSIONS.max).filter(|it| versions.contains(it));
        self.check((R::KEY, versions.collect()), needs, &ask, is_refusal);
    }

    fn row<R: Request<Response: Debug> + Clone>(&mut self, needs: &[Need], request: R) {
        self.row_where(.., needs, has_denial, |_| request.clone());
    }

    fn newest_row<R: ringmill::wire::Request<Response: Debug>>(
        &mut self,
        needs: &[Need],
        request: R,
    ) {
        let ask = |client: &mut Client, _| {
            client
                .try_call_newest(&request)
                .ok()
                .map(|it| format!("{it:?}"))
        };
        self.check((R::KEY, vec![*R::VERSIONS.end()]), needs, &ask, |reply| {
            reply.contains("AUTHORIZATION_FAILED")
        });
    }

    fn share_groups(&mut self, topic: &Topic) {
        use ringmill::wire::messages as own;

        let group = || GroupId("g".into());
        let join = ShareGroupHeartbeatRequest::default()
            .with_group_id(group())
            .with_subscribed_topic_names(Some(vec![topic_name("t")]));
        self.row(&[GROUP_READ, TOPIC_DESCRIBE], join);
        self.row(
            &[GROUP_DESCRIBE],
            ShareGroupDescribeRequest::default().with_group_ids(vec![group()]),
        );
        let fetched = share_fetch_request::FetchTopic::default()
            .with_topic_id(topic.id)
            .with_partitions(vec![Default::default()]);
        self.row(
            &[GROUP_READ, TOPIC_READ],
            ShareFetchRequest::default()
                .with_group_id(Some(group()))
                .with_member_id(Some("m".into()))
                .with_topics(vec![fetched]),
        );
        self.newest_row(
            &[GROUP_READ],
            own::ShareFetchRequest {
                group_id: Some("g".into()),
                ..Default::default()
            },
        );
        self.row(
            &[GROUP_READ],
            ShareAcknowledgeRequest::default().with_group_id(Some(group())),
        );
        self.newest_row(
            &[GROUP_READ],
            own::ShareAcknowledgeRequest {
                group_id: Some("g".into()),
                ..Default::default()
            },
        );
        let whole =
            describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup::default()
                .with_group_id(group());
        self.row(
            &[GROUP_DESCRIBE],
            DescribeShareGroupOffsetsRequest::default().with_groups(vec![whole]),
        );
        let topics = Some(vec![own::ShareOffsetsRequestTopic {
            topic_name: "t".into(),
            partitions: vec![0],
        }]);
        self.newest_row(
            &[GROUP_DESCRIBE, TOPIC_DESCRIBE],
            own::DescribeShareGroupOffsetsRequest {
                groups: vec![own::ShareOffsetsRequestGroup {
                    group_id: "g".into(),
                    topics,
                }],
            },
        );
        let altered =
            alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic::default()
                .with_topic_name(topic_name("t"))
                .with_partitions(vec![Default::default()]);
        self.row(
            &[GROUP_READ, TOPIC_READ],
            AlterShareGroupOffsetsRequest::default()
                .with_group_id(group())
                .with_topics(vec![altered]),
        );
        let deleted =
            delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic::default()
                .with_topic_name(topic_name("t"));
        self.row(
            &[(DELETE, GROUP, "g"), TOPIC_READ],
            DeleteShareGroupOffsetsRequest::default()
                .with_group_id(group())
                .with_topics(vec![deleted]),
        );
    }

    /// The versions that `kafka-protocol` lacks.
    fn newest(&mut self, topic: &Topic) {
        use ringmill::wire::messages as own;

        use crate::protocol::versions::newest::{commit, offsets};
        let topic_id = ringmill::wire::Uuid(topic.id.into_bytes());
        self.newest_row(&[GROUP_READ, TOPIC_READ], commit("g", &[topic_id], 1));
        self.newest_row(
            &[GROUP_DESCRIBE, TOPIC_DESCRIBE],
            offsets("g", Some(&[topic_id])),
        );
        let committed = own::TxnOffsetCommitRequestTopic {
            topic_id,
            partitions: vec![Default::default()],
            ..Default::default()
        };
        let in_transaction = own::TxnOffsetCommitRequest {
            transactional_id: "x".into(),
            group_id: "g".into(),
            topics: vec![committed],
            ..Default::default()
        };
        self.newest_row(&[TRANSACT, GROUP_READ, TOPIC_READ], in_transaction);
        self.newest_row(
            &[(DELETE, GROUP, "g")],
            own::DeleteGroupsRequest {
                groups_names: vec!["g".into()],
            },
        );
        let topics = vec![own::ListOffsetsTopic {
            name: "t".into(),
            partitions: vec![Default::default()],
        }];
        self.newest_row(
            &[TOPIC_DESCRIBE],
            own::ListOffsetsRequest {
                topics,
                ..Default::default()
            },
        );
        self.newest_row(
            &[on_cluster(DESCRIBE)],
            own::DescribeLogDirsRequest::default(),
        );
        self.newest_row(&[on_cluster(ALTER)], own::AddRaftVoterRequest::default());
        self.newest_row(
            &[on_cluster(ALTER)],
            own::PlanReassignmentsRequest::default(),
        );
        self.newest_row(
            &[on_cluster(DESCRIBE)],
            own::DescribeTrafficRequest::default(),
        );
        self.newest_row(
            &[on_cluster(DESCRIBE)],
            own::DescribeRemoteStorageRequest::default(),
        );
        self.newest_row(
            &[GROUP_DESCRIBE],
            own::DescribeGroupProgressRequest {
                group_id: "g".into(),
            },
        );
        let positions = vec![own::RecordPosition {
            topic: "t".into(),
            ..Default::default()
        }];
        self.newest_row(&[TOPIC_DESCRIBE], own::ListRecordAgesRequest { positions });
        let topics = vec![own::WritableTxnMarkerTopic {
            name: "t".into(),
            partition_indexes: vec![0],
        }];
        let markers = vec![own::WritableTxnMarker {
            topics,
            ..Default::default()
        }];
        self.newest_row(
            &[on_cluster(CLUSTER_ACTION)],
            own::WriteTxnMarkersRequest { markers },
        );
    }

    fn topics(&mut self, topic: &Topic) {
        self.row(
            &[TOPIC_WRITE],
            request::produce(topic, [(0, batch::counted(1))]),
        );
        let transactional = request::produce(topic, [(0, batch::counted(1))]);
        self.row(
            &[TOPIC_WRITE, TRANSACT],
            transactional.with_transactional_id(Some(text("x").into())),
        );
        self.row(&[TOPIC_READ], request::fetch(topic, [(0, 0)]));
        self.row(&[TOPIC_DESCRIBE], request::list_offsets(topic, 0, LATEST));
        self.row(&[TOPIC_DESCRIBE], request::epoch_end(topic, 0, 0));
        self.row(&[TOPIC_DESCRIBE], request::metadata_creating(&["t"]));
        self.row(&[TOPIC_DESCRIBE], request::topic_partitions(&["t"]));
        self.row(
            &[(CREATE, TOPIC, "new")],
            request::create_topic("new", 1, &[]),
        );
        self.row(
            &[on_cluster(CREATE)],
            request::create_topic("newer", 1, &[]),
        );
        let creating = [(DESCRIBE, TOPIC, "auto"), (CREATE, TOPIC, "auto")];
        self.row(&creating, request::metadata_creating(&["auto"]));
        self.row(&[(ALTER, TOPIC, "t")], request::create_partitions(topic, 2));
        self.row(
            &[(DELETE, TOPIC, "t")],
            request::delete_records(topic, 0, 0),
        );
        self.row(&[TOPIC_READ], request::producers(topic, 0));
        let deletion = |version| request::delete_topic("new", version);
        self.row_where(.., &[(DELETE, TOPIC, "new")], has_denial, deletion);

        let hides_t = |reply: &str| !reply.contains("\"t\"");
        let all = |version| MetadataRequest::default().with_topics((version == 0).then(Vec::new));
        self.row_where(.., &[TOPIC_DESCRIBE], hides_t, all);
        self.row_where(.., &[TOPIC_DESCRIBE], hides_t, |_| {
            request::topic_partitions(&[])
        });
    }

    fn groups(&mut self, topic: &Topic) {
        let g = || GroupId(text("g"));
        self.admin.await_coordinator(&g());
        self.admin
            .commit(&group::commit(&g(), topic, 0, 1))
            .unwrap();
        let hides_g = |reply: &str| !reply.contains("\"g\"");
        self.row_where(.., &[GROUP_DESCRIBE], hides_g, |_| {
            ListGroupsRequest::default()
        });
        let offsets = |version| match version {
            ..8 => OffsetFetchRequest::default()
                .with_group_id(g())
                .with_topics((version < 2).then(|| {
                    let asked = offset_fetch_request::OffsetFetchRequestTopic::default();
                    vec![
                        asked
                            .with_name(topic_name("t"))
                            .with_partition_indexes(vec![0]),
                    ]
                })),
            _ => {
                let asked = offset_fetch_request::OffsetFetchRequestGroup::default();
                OffsetFetchRequest::default()
                    .with_groups(vec![asked.with_group_id(g()).with_topics(None)])
            }
        };
        let hides_offset = |reply: &str| !reply.contains("committed_offset: 1,");
        self.row_where(.., &[GROUP_DESCRIBE, TOPIC_DESCRIBE], hides_offset, offsets);
        self.row(&[GROUP_READ, TOPIC_READ], group::commit(&g(), topic, 0, 1));
        self.row_where(.., &[GROUP_DESCRIBE], has_denial, |version| match version {
            ..4 => FindCoordinatorRequest::default().with_key(text("g")),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g")]),
        });
        self.row(
            &[GROUP_READ],
            JoinGroupRequest::default().with_group_id(g()),
        );
        self.row(
            &[GROUP_READ],
            SyncGroupRequest::default().with_group_id(g()),
        );
        self.row(
            &[GROUP_READ],
            HeartbeatRequest::default().with_group_id(g()),
        );
        self.row(
            &[GROUP_READ],
            LeaveGroupRequest::default().with_group_id(g()),
        );
        let heartbeat = ConsumerGroupHeartbeatRequest::default().with_group_id(g());
        let heartbeat = heartbeat.with_subscribed_topic_names(Some(vec![topic_name("t")]));
        self.row(&[GROUP_READ, TOPIC_DESCRIBE], heartbeat);
        self.row(
            &[GROUP_DESCRIBE],
            DescribeGroupsRequest::default().with_groups(vec![g()]),
        );
        self.row(
            &[GROUP_DESCRIBE],
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![g()]),
        );
        let asked = offset_delete_request::OffsetDeleteRequestTopic::default();
        let asked = asked
            .with_name(topic_name("t"))
            .with_partitions(vec![Default::default()]);
        let deletion = OffsetDeleteRequest::default()
            .with_group_id(g())
            .with_topics(vec![asked]);
        self.row(&[(DELETE, GROUP, "g"), TOPIC_READ], deletion);
        self.row(
            &[(DELETE, GROUP, "g")],
            DeleteGroupsRequest::default().with_groups_names(vec![g()]),
        );
    }

    fn transactions(&mut self, topic: &Topic) {
        let (x, g) = (|| TransactionalId(text("x")), || GroupId(text("g")));
        let named = Transactor::new(&mut self.admin, false).id;
        let hides_all = |reply: &str| !reply.contains("producer_id: ");
        let describe_all = [(DESCRIBE, TRANSACTION, "*")];
        self.row_where(.., &describe_all, hides_all, |_| {
            ListTransactionsRequest::default()
        });
        self.row(
            &describe_all,
            DescribeTransactionsRequest::default().with_transactional_ids(vec![named]),
        );
        self.row_where(
            1..,
            &[(DESCRIBE, TRANSACTION, "x")],
            has_denial,
            |version| match version {
                ..4 => FindCoordinatorRequest::default()
                    .with_key_type(1)
                    .with_key(text("x")),
                _ => FindCoordinatorRequest::default()
                    .with_key_type(1)
                    .with_coordinator_keys(vec![text("x")]),
            },
        );
        self.row(&[TOPIC_WRITE], request::init_producer_id());
        self.row(
            &[TRANSACT],
            request::init_producer_id().with_transactional_id(Some(x())),
        );
        self.row(
            &[TRANSACT],
            EndTxnRequest::default()
                .with_transactional_id(x())
                .with_producer_id((-5).into()),
        );
        let adding = AddOffsetsToTxnRequest::default()
            .with_transactional_id(x())
            .with_group_id(g());
        self.row(&[TRANSACT, GROUP_READ], adding);
        let asked = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default();
        let adding = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(x())
            .with_v3_and_below_topics(vec![
                asked
                    .with_name(topic_name(&topic.name))
                    .with_partitions(vec![0]),
            ]);
        self.row_where(..4, &[TRANSACT, TOPIC_WRITE], has_denial, |_| {
            adding.clone()
        });
        let for_brokers = |_| AddPartitionsToTxnRequest::default();
        self.row_where(4.., &[on_cluster(CLUSTER_ACTION)], has_denial, for_brokers);
        let asked = txn_offset_commit_request::TxnOffsetCommitRequestTopic::default();
        let asked = asked
            .with_name(topic_name("t"))
            .with_partitions(vec![Default::default()]);
        let commit = TxnOffsetCommitRequest::default()
            .with_transactional_id(x())
            .with_group_id(g());
        self.row(
            &[TRANSACT, GROUP_READ, TOPIC_READ],
            commit.with_topics(vec![asked]),
        );
        let asked = write_txn_markers_request::WritableTxnMarkerTopic::default()
            .with_partition_indexes(vec![0]);
        let marker =
            write_txn_markers_request::WritableTxnMarker::default().with_topics(vec![asked]);
        self.row(
            &[on_cluster(ALTER)],
            WriteTxnMarkersRequest::default().with_markers(vec![marker]),
        );
    }

    fn settings(&mut self) {
        for (kind, name, (acl_kind, acl_name)) in [
            (TOPIC_RESOURCE, "t", (TOPIC, "t")),
            (BROKER_RESOURCE, "", (CLUSTER, "kafka-cluster")),
            (8, "1", (CLUSTER, "kafka-cluster")),
            (16, "m", (CLUSTER, "kafka-cluster")),
            (32, "g", (GROUP, "g")),
        ] {
            self.row(
                &[(DESCRIBE_CONFIGS, acl_kind, acl_name)],
                request::describe_configs(kind, name),
            );
            let needs = [(ALTER_CONFIGS, acl_kind, acl_name)];
            let asked = alter_configs_request::AlterConfigsResource::default();
            let asked = asked
                .with_resource_type(kind)
                .with_resource_name(text(name));
            self.row(
                &needs,
                AlterConfigsRequest::default().with_resources(vec![asked]),
            );
            let asked = incremental_alter_configs_request::AlterConfigsResource::default();
            let asked = asked
                .with_resource_type(kind)
                .with_resource_name(text(name));
            self.row(
                &needs,
                IncrementalAlterConfigsRequest::default().with_resources(vec![asked]),
            );
        }
    }

    fn cluster(&mut self, topic: &Topic) {
        let (describe, alter) = (&[on_cluster(DESCRIBE)], &[on_cluster(ALTER)]);
        // The older versions have no error code.
        self.row_where(
            ..,
            describe,
            |reply| reply.contains("results: []"),
            |_| DescribeLogDirsRequest::default().with_topics(None),
        );
        self.row(describe, DescribeQuorumRequest::default());
        self.row(describe, ListPartitionReassignmentsRequest::default());
        self.row(describe, DescribeAclsRequest::default());
        self.row(describe, DescribeUserScramCredentialsRequest::default());
        self.row(
            &[on_cluster(DESCRIBE_CONFIGS)],
            DescribeClientQuotasRequest::default(),
        );
        let quotas = AlterClientQuotasRequest::default().with_entries(vec![Default::default()]);
        self.row(&[on_cluster(ALTER_CONFIGS)], quotas);
        self.row(
            alter,
            CreateAclsRequest::default().with_creations(vec![Default::default()]),
        );
        self.row(
            alter,
            DeleteAclsRequest::default().with_filters(vec![Default::default()]),
        );
        self.row(
            alter,
            AlterUserScramCredentialsRequest::default().with_deletions(vec![Default::default()]),
        );
        self.row(alter, AlterPartitionReassignmentsRequest::default());
        self.row(alter, crate::support::cluster::elect(topic, false));
        self.row(alter, UnregisterBrokerRequest::default());
        self.row(alter, AddRaftVoterRequest::default());
        self.row(alter, RemoveRaftVoterRequest::default());
        self.row(alter, UpdateFeaturesRequest::default());
        let moved = alter_replica_log_dirs_request::AlterReplicaLogDirTopic::default()
            .with_partitions(vec![0]);
        let dir =
            alter_replica_log_dirs_request::AlterReplicaLogDir::default().with_topics(vec![moved]);
        self.row(
            alter,
            AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]),
        );
        self.row(
            &[on_cluster(DESCRIBE_CONFIGS)],
            ListConfigResourcesRequest::default(),
        );
        self.row(&[], GetTelemetrySubscriptionsRequest::default());
        self.row(&[], PushTelemetryRequest::default());
        // As in Kafka, every user may see the nodes.
        let allows_nothing = |reply: &str| reply.contains("cluster_authorized_operations: 0,");
        self.row_where(.., describe, allows_nothing, |_| {
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true)
        });
    }
}

#[test]
fn each_is_refused_without_a_login_and_without_its_acls() {
    let broker = guarded_broker();
    let mut admin = broker.connect_as("admin");
    let topic = &admin.create_named("t", 1, &[]).unwrap();
    let mut table = Table {
        broker,
        admin,
        covered: BTreeSet::new(),
    };
    table.topics(topic);
    table.groups(topic);
    table.transactions(topic);
    table.settings();
    table.cluster(topic);
    table.newest(topic);
    table.share_groups(topic);

    let before_login = [
        ApiVersionsRequest::KEY,
        SaslHandshakeRequest::KEY,
        SaslAuthenticateRequest::KEY,
    ];
    let advertised = table
        .broker
        .connect()
        .call(&request::api_versions())
        .api_keys;
    for api in advertised
        .iter()
        .filter(|it| !before_login.contains(&it.api_key))
    {
        let oldest = if api.api_key == ProduceRequest::KEY {
            3
        } else {
            api.min_version
        };
        for version in oldest..=api.max_version {
            let has_row = table.covered.contains(&(api.api_key, version));
            assert!(has_row, "API {} v{version} has no row", api.api_key);
        }
    }
}
