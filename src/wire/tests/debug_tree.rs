//! Compares one of our messages with the oracle's, field by field, through their `Debug` text.
//! Equal bytes alone would miss two fields of one type declared in the wrong order.

use std::collections::BTreeMap;
use std::fmt::Debug;

use crate::wire::Uuid;

/// Fields that only one side declares, which are mostly tagged ones that we leave out.
const UNDECLARED: &[&str] = &[
    "unknown_tagged_fields",
    "ApiVersionsResponse.zk_migration_ready",
    "CreatableTopicResult.topic_config_error_code",
    "FetchRequest.cluster_id",
    "FetchPartition.replica_directory_id",
    "FetchPartition.high_watermark",
    "PartitionData.snapshot_id",
    // Only in a version newer than the oracle's, or than ours.
    "AddRaftVoterRequest.ack_when_committed",
    "ApiVersionsRequest.cluster_id",
    "ApiVersionsRequest.node_id",
    "DeletableGroupResult.error_message",
    "DescribeLogDirsResult.is_cordoned",
    "ShareAcknowledgeRequest.is_renew_ack",
    "ShareAcknowledgeResponse.acquisition_lock_timeout_ms",
    "ShareFetchRequest.is_renew_ack",
    "ShareFetchRequest.share_acquire_mode",
    "ShareOffsetsPartition.lag",
    "TxnOffsetCommitRequestTopic.topic_id",
    "TxnOffsetCommitResponseTopic.topic_id",
    "WritableTxnMarker.transaction_version",
    "InitProducerIdResponse.ongoing_txn_producer_id",
    "InitProducerIdResponse.ongoing_txn_producer_epoch",
    "InitProducerIdRequest.enable_2_pc",
    "InitProducerIdRequest.keep_prepared_txn",
    "OffsetCommitRequestTopic.topic_id",
    "OffsetCommitResponseTopic.topic_id",
    "OffsetFetchRequestTopics.topic_id",
    "OffsetFetchResponseTopics.topic_id",
];

#[derive(Debug, PartialEq)]
enum Tree {
    Atom(String),
    List(Vec<Tree>),
    Struct(BTreeMap<String, Tree>),
}

pub fn assert_same_fields(ours: &impl Debug, oracle: &impl Debug, context: &str) {
    let tree = |text: String| parse(&mut text.as_str());
    compare(
        &tree(format!("{ours:?}")),
        &tree(format!("{oracle:?}")),
        context,
    );
}

fn compare(ours: &Tree, oracle: &Tree, path: &str) {
    match (ours, oracle) {
        (Tree::Struct(ours), Tree::Struct(oracle)) => {
            assert_eq!(
                Vec::from_iter(ours.keys()),
                Vec::from_iter(oracle.keys()),
                "{path}"
            );
            for (name, value) in ours {
                compare(value, &oracle[name], &format!("{path}.{name}"));
            }
        }
        (Tree::List(ours), Tree::List(oracle)) if ours.len() == oracle.len() => {
            for (ours, oracle) in ours.iter().zip(oracle) {
                compare(ours, oracle, path);
            }
        }
        // A nullable field that a version lacks defaults to null here and to empty there.
        (Tree::Atom(ours), Tree::Atom(oracle)) if ours == "None" && oracle == "\"\"" => {}
        (Tree::Atom(ours), Tree::List(oracle)) if ours == "None" && oracle.is_empty() => {}
        _ => assert_eq!(ours, oracle, "{path}"),
    }
}

/// Sampled strings are alphanumeric, so punctuation is always structure.
fn parse(text: &mut &str) -> Tree {
    let word = take_word(text);
    if skip(text, "(") {
        // `Some` and the newtypes of either side.
        let inner = parse(text);
        assert!(skip(text, ")"), "unclosed {word}");
        inner
    } else if skip(text, "[") {
        let mut elements = Vec::new();
        while !skip(text, "]") {
            elements.push(parse(text));
        }
        Tree::List(elements)
    } else if skip(text, "{") {
        let mut fields = BTreeMap::new();
        while !skip(text, "}") {
            let name = take_word(text);
            assert!(skip(text, ":"), "no value for {name}");
            let value = parse(text);
            if !UNDECLARED.contains(&name) && !UNDECLARED.contains(&&*format!("{word}.{name}")) {
                fields.insert(name.trim_start_matches('_').to_owned(), value);
            }
        }
        // Only ShareFetch v0 had it, and the oracle names its struct as it does Fetch's.
        if fields.contains_key("acknowledgement_batches") {
            fields.remove("partition_max_bytes");
        }
        Tree::Struct(fields)
    } else if let (36, Ok(id)) = (word.len(), u128::from_str_radix(&word.replace('-', ""), 16)) {
        Tree::Atom(Uuid(id.to_be_bytes()).to_string())
    } else {
        Tree::Atom(word.to_owned())
    }
}

fn take_word<'a>(text: &mut &'a str) -> &'a str {
    *text = text.trim_start_matches([' ', ',']);
    let (word, rest) = text.split_at(text.find(|c| " ,:()[]{}".contains(c)).unwrap_or(text.len()));
    *text = rest;
    word
}

fn skip(text: &mut &str, token: &str) -> bool {
    let rest = text.trim_start_matches(' ').strip_prefix(token);
    *text = rest.unwrap_or(text);
    rest.is_some()
}
