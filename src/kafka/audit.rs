//! Logs each administrative change, with who asked for it and how it ended.

use std::any::Any;
use std::collections::BTreeMap;

use super::context::Context;
use crate::auth::Principal;
use crate::auth::acl::{Kind, Operation, Pattern, Permission};
use crate::metrics::traffic::shortened;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Message, Request};

const CHANGE_BYTES_MAX: usize = 4096;
/// Lines for one request.
pub(super) const CHANGES_MAX: usize = 10_000;

/// What was asked, in words, and its outcome.
type Change = (String, ErrorCode);

/// Gives the changes, from the response.
type Describe = Box<dyn FnOnce(&dyn Any) -> Vec<Change>>;

pub(crate) fn log(
    (principal, client_id): (&Principal, &str),
    api: &str,
    (change, outcome): Change,
) {
    let (user, address, client_id) = (
        &principal.user[..],
        principal.address.to_string(),
        &shortened(client_id)[..],
    );
    let text = &change[..change.floor_char_boundary(CHANGE_BYTES_MAX)];
    match outcome {
        // The field `change` exempts a line from the rate limit.
        ErrorCode::NONE => tracing::info!(
            user,
            address,
            client_id,
            api,
            change = text,
            "an administrative change"
        ),
        error => {
            tracing::warn!(user, address, client_id, api, asked = text, %error, "an administrative request failed")
        }
    }
}

impl Context<'_> {
    pub(super) fn audit(&self, api: &str, change: Change) {
        log((&self.principal(), &self.client_id.borrow()), api, change);
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

fn first_error(message: &impl Message) -> ErrorCode {
    let mut first = None;
    message.for_each_error(&mut |code| _ = first.get_or_insert(code));
    first.unwrap_or_default()
}

/// For a request that succeeds or fails as a whole.
fn whole(text: String, response: &impl Message) -> Vec<Change> {
    vec![(text, first_error(response))]
}

/// Pairs each item of a request with its outcome. One that has none failed with the whole request.
fn matched<'a, K: Ord, I: 'a>(
    items: impl IntoIterator<Item = (K, &'a I)>,
    (response, outcomes): (&impl Message, impl IntoIterator<Item = (K, ErrorCode)>),
    describe: impl Fn(&K, &I, ErrorCode) -> String,
) -> Vec<Change> {
    let (outcomes, otherwise) = (BTreeMap::from_iter(outcomes), first_error(response));
    let change = |(key, item)| {
        let outcome = outcomes.get(&key).copied().unwrap_or(otherwise);
        (describe(&key, item, outcome), outcome)
    };
    items.into_iter().map(change).collect()
}

/// No setting that can be altered is a secret, but one that was refused may be.
fn setting(name: &str, sign: &str, value: &Option<String>, outcome: ErrorCode) -> String {
    match (outcome, value) {
        (ErrorCode::NONE, Some(value)) => format!("{name}{sign}{value}"),
        _ => name.to_owned(),
    }
}

fn resource((kind, name): &(i8, &String)) -> String {
    match *kind {
        TOPIC_RESOURCE => format!("topic {name}"),
        GROUP_RESOURCE => format!("group {name}"),
        BROKER_RESOURCE if name.is_empty() => "the cluster".to_owned(),
        BROKER_RESOURCE => format!("node {name}"),
        BROKER_LOGGER_RESOURCE => format!("the loggers of node {name}"),
        _ => format!("the client metrics {name}"),
    }
}

fn config_outcomes(
    responses: &[AlterConfigsResourceResponse],
) -> impl Iterator<Item = ((i8, &String), ErrorCode)> {
    responses
        .iter()
        .map(|it| ((it.resource_type, &it.resource_name), it.error_code))
}

fn acl(
    [permission, operation, kind, pattern]: [i8; 4],
    [principal, host, name]: [&str; 3],
) -> String {
    let permission = Permission::from_code(permission).map_or("?", Permission::name);
    let operation = Operation::from_code(operation).map_or("?", Operation::name);
    let kind = Kind::from_code(kind).map_or("?", Kind::name);
    let pattern = Pattern::from_code(pattern).map_or("?", Pattern::name);
    format!("{permission} {principal} from {host} {operation} on {kind} {name} ({pattern})")
}

fn entity(parts: &[QuotaEntity]) -> String {
    let part = |it: &QuotaEntity| {
        format!(
            "{} {}",
            it.entity_type,
            it.entity_name.as_deref().unwrap_or("<default>")
        )
    };
    let mut parts = Vec::from_iter(parts.iter().map(part));
    parts.sort();
    list(parts)
}

/// Consumers commit without joining a group too, all the time, so only tools count.
fn is_seek(request: &OffsetCommitRequest, client_id: &str) -> bool {
    request.member_id.is_empty()
        && request.topics.iter().any(|it| !it.partitions.is_empty())
        && (client_id == "ringmill" || client_id.starts_with("adminclient"))
}

macro_rules! audited {
    ($client_id:ident; $($Request:ident: |$request:ident, $response:ident| $(if $condition:expr =>)? $changes:block)*) => {
        /// `None` for a request that changes nothing. Call it before the request is authorized.
        pub(super) fn begin<R: Request>(request: &R, context: &Context<'_>) -> Option<Describe> {
            match R::KEY {
                $($Request::KEY => {
                    let $request = (request as &dyn Any).downcast_ref::<$Request>()?;
                    let $client_id = &context.client_id;
                    let _ = $client_id;
                    $($condition.then_some(())?;)?
                    let $request = $request.clone();
                    Some(Box::new(move |response| {
                        let response = response.downcast_ref::<<$Request as Request>::Response>();
                        response.map_or(Vec::new(), |$response| $changes)
                    }))
                })*
                _ => None,
            }
        }
    };
}

audited! {
    client_id;
    CreateTopicsRequest: |request, response| if !request.validate_only => {
        let results = BTreeMap::from_iter(response.topics.iter().map(|it| (&it.name, it)));
        let outcomes = results.iter().map(|(name, it)| (*name, it.error_code));
        matched(request.topics.iter().map(|it| (&it.name, it)), (response, outcomes), |name, it, outcome| {
            let layout = results.get(name).filter(|it| it.num_partitions > 0);
            let layout = layout.map(|it| format!("partitions={}, replicas={}", it.num_partitions, it.replication_factor));
            let configs = it.configs.iter().map(|it| setting(&it.name, "=", &it.value, outcome));
            format!("create topic {name} [{}]", list(layout.into_iter().chain(configs)))
        })
    }
    DeleteTopicsRequest: |_request, response| {
        let name = |it: &DeletableTopicResult| it.name.clone().unwrap_or_else(|| it.topic_id.to_string());
        response.responses.iter().map(|it| (format!("delete topic {}", name(it)), it.error_code)).collect()
    }
    CreatePartitionsRequest: |request, response| if !request.validate_only => {
        let outcomes = response.results.iter().map(|it| (&it.name, it.error_code));
        matched(request.topics.iter().map(|it| (&it.name, it)), (response, outcomes), |name, it, _| {
            format!("grow topic {name} to {} partitions", it.count)
        })
    }
    DeleteRecordsRequest: |_request, response| {
        let topics = response.topics.iter().filter(|it| !it.partitions.is_empty()).map(|topic| {
            let done = topic.partitions.iter().filter(|it| it.error_code == ErrorCode::NONE);
            let starts = list(done.map(|it| format!("{} before {}", it.partition_index, it.low_watermark)));
            let outcome = if starts.is_empty() { first_error(topic) } else { ErrorCode::NONE };
            (format!("delete records of topic {} [{starts}]", topic.name), outcome)
        });
        topics.collect()
    }
    AlterConfigsRequest: |request, response| if !request.validate_only => {
        let items = request.resources.iter().map(|it| ((it.resource_type, &it.resource_name), it));
        matched(items, (response, config_outcomes(&response.responses)), |key, it, outcome| {
            let configs = it.configs.iter().map(|it| setting(&it.name, "=", &it.value, outcome));
            format!("replace the settings of {} [{}]", resource(key), list(configs))
        })
    }
    IncrementalAlterConfigsRequest: |request, response| if !request.validate_only => {
        let items = request.resources.iter().map(|it| ((it.resource_type, &it.resource_name), it));
        matched(items, (response, config_outcomes(&response.responses)), |key, it, outcome| {
            let configs = it.configs.iter().map(|it| match it.config_operation {
                CONFIG_DELETE => format!("unset {}", it.name),
                CONFIG_APPEND => setting(&it.name, "+=", &it.value, outcome),
                CONFIG_SUBTRACT => setting(&it.name, "-=", &it.value, outcome),
                _ => setting(&it.name, "=", &it.value, outcome),
            });
            format!("alter the settings of {} [{}]", resource(key), list(configs))
        })
    }
    CreateAclsRequest: |request, response| {
        let created = request.creations.iter().zip(&response.results).map(|(it, result)| {
            let codes = [it.permission_type, it.operation, it.resource_type, it.resource_pattern_type];
            (format!("add ACL: {}", acl(codes, [&it.principal, &it.host, &it.resource_name])), result.error_code)
        });
        created.collect()
    }
    DeleteAclsRequest: |_request, response| {
        let deleted = response.filter_results.iter().flat_map(|it| &it.matching_acls).map(|it| {
            let codes = [it.permission_type, it.operation, it.resource_type, it.pattern_type];
            (format!("delete ACL: {}", acl(codes, [&it.principal, &it.host, &it.resource_name])), it.error_code)
        });
        let refused = response.filter_results.iter().filter(|it| it.error_code != ErrorCode::NONE);
        deleted.chain(refused.map(|it| ("delete ACLs".to_owned(), it.error_code))).collect()
    }
    AlterClientQuotasRequest: |request, response| if !request.validate_only => {
        let outcomes = response.entries.iter().map(|it| (entity(&it.entity), it.error_code));
        matched(request.entries.iter().map(|it| (entity(&it.entity), it)), (response, outcomes), |who, it, _| {
            let edit = |it: &QuotaOp| if it.remove { format!("unset {}", it.key) } else { format!("{}={}", it.key, it.value) };
            format!("alter the quotas of {who} [{}]", list(it.ops.iter().map(edit)))
        })
    }
    AlterUserScramCredentialsRequest: |request, response| {
        let set = request.upsertions.iter().map(|it| (&it.name, &"set"));
        let deleted = request.deletions.iter().map(|it| (&it.name, &"delete"));
        let outcomes = response.results.iter().map(|it| (&it.user, it.error_code));
        matched(set.chain(deleted), (response, outcomes), |user, verb, _| format!("{verb} a credential of user {user}"))
    }
    AlterPartitionReassignmentsRequest: |request, response| {
        let items = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| ((&topic.name, it.partition_index), it)));
        let outcomes = (response.responses.iter())
            .flat_map(|topic| topic.partitions.iter().map(move |it| ((&topic.name, it.partition_index), it.error_code)));
        matched(items, (response, outcomes), |(name, index), it, _| match &it.replicas {
            Some(replicas) => format!("reassign {}-{index} to {replicas:?}", shortened(name)),
            None => format!("cancel the reassignment of {}-{index}", shortened(name)),
        })
    }
    PlanReassignmentsRequest: |request, response| if !request.validate_only => {
        let goal = match request.goal {
            GOAL_DRAIN => format!("drain node {}", request.node_id),
            GOAL_UNCORDON => format!("uncordon node {}", request.node_id),
            GOAL_RESIZE => format!("give topic {} {} replicas", request.topic, request.replicas),
            _ => format!("rebalance the {}", if request.leaders_only { "leaders" } else { "cluster" }),
        };
        let moves = response.moves.iter().map(|it| format!("{}-{} to {:?}", it.topic, it.partition_index, it.to));
        whole(format!("{goal}, with {} moves [{}]", response.moves.len(), list(moves)), response)
    }
    ElectLeadersRequest: |request, response| {
        let kind = if request.election_type == 0 { "preferred" } else { "unclean" };
        let topics = response.replica_election_results.iter().filter_map(|topic| {
            let elected = topic.partition_result.iter().filter(|it| it.error_code == ErrorCode::NONE);
            let indexes = list(elected.map(|it| it.partition_id.to_string()));
            (!indexes.is_empty()).then(|| (format!("elect {kind} leaders of topic {} [{indexes}]", topic.topic), ErrorCode::NONE))
        });
        let refused = Some(response.error_code).filter(|it| *it != ErrorCode::NONE);
        topics.chain(refused.map(|code| (format!("elect {kind} leaders"), code))).collect()
    }
    AddRaftVoterRequest: |request, response| { whole(format!("add voter {}", request.voter_id), response) }
    RemoveRaftVoterRequest: |request, response| { whole(format!("remove voter {}", request.voter_id), response) }
    UnregisterBrokerRequest: |request, response| { whole(format!("remove node {}", request.broker_id), response) }
    DeleteGroupsRequest: |_request, response| {
        response.results.iter().map(|it| (format!("delete group {}", it.group_id), it.error_code)).collect()
    }
    OffsetDeleteRequest: |request, response| if request.topics.iter().any(|it| !it.partitions.is_empty()) => {
        let topics = list(request.topics.iter().map(|it| it.name.clone()));
        whole(format!("delete offsets of group {} [{topics}]", request.group_id), response)
    }
    AlterShareGroupOffsetsRequest: |request, response| if !request.topics.is_empty() => {
        let offsets = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| format!("{}-{} to {}", shortened(&topic.topic_name), it.partition_index, it.start_offset))
        });
        whole(format!("set offsets of group {} [{}]", request.group_id, list(offsets)), response)
    }
    DeleteShareGroupOffsetsRequest: |request, response| if !request.topics.is_empty() => {
        let topics = list(request.topics.iter().map(|it| it.topic_name.clone()));
        whole(format!("delete offsets of group {} [{topics}]", request.group_id), response)
    }
    OffsetCommitRequest: |request, response| if is_seek(request, &client_id.borrow()) => {
        let offsets = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| format!("{}-{} to {}", shortened(&topic.name), it.partition_index, it.committed_offset))
        });
        whole(format!("set offsets of group {} [{}]", request.group_id, list(offsets)), response)
    }
    WriteTxnMarkersRequest: |request, response| if request.markers.iter().any(|it| !it.topics.is_empty()) => {
        let producers = list(request.markers.iter().map(|it| it.producer_id.to_string()));
        whole(format!("end the transactions of producers [{producers}]"), response)
    }
}
