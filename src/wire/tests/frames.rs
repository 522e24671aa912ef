//! What the oracle's round trip does not show: gaps, limits, nulls, tags and names.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages as oracle;
use kafka_protocol::protocol::Encodable;

use crate::wire::messages::*;
use crate::wire::{
    DecodeError, ErrorCode, Output, Records, Request, Uuid, decode_request, decode_response,
    encode_request, encode_response,
};

fn request_frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut out = Output::default();
    encode_request(&mut out, 7, version, "", request);
    out.bytes.split_off(4)
}

fn round_trip<R: Request>(version: i16, request: &R) -> R {
    decode_request(&request_frame(version, request).into(), 100)
        .unwrap()
        .body
}

fn fetch_response(records: impl IntoIterator<Item = Records>) -> FetchResponse {
    let partition = |records| PartitionData {
        records,
        ..Default::default()
    };
    let partitions = records.into_iter().map(partition).collect();
    let responses = vec![FetchableTopicResponse {
        partitions,
        ..Default::default()
    }];
    FetchResponse {
        responses,
        ..Default::default()
    }
}

fn metadata_request(names: &[Option<String>]) -> MetadataRequest {
    let topic = |name| MetadataRequestTopic {
        name,
        ..Default::default()
    };
    MetadataRequest {
        topics: Some(names.iter().cloned().map(topic).collect()),
        ..Default::default()
    }
}

#[test]
fn filled_gaps_give_the_same_bytes_as_inline_records() {
    let sizes = [300, 0, 5];
    let (mut inline, mut detached) = (Output::default(), Output::default());
    for version in FetchRequest::VERSIONS {
        let response = fetch_response(sizes.map(|len| Records::Inline(vec![9; len].into())));
        encode_response::<FetchRequest>(&mut inline, 1, version, &response);
        let response = fetch_response(sizes.map(Records::Detached));
        encode_response::<FetchRequest>(&mut detached, 1, version, &response);
    }
    assert_eq!(detached.gaps.len(), 2 * FetchRequest::VERSIONS.len());
    for gap in detached.gaps.iter().rev() {
        detached.bytes.splice(gap.at..gap.at, vec![9; gap.len]);
    }
    assert_eq!(detached.bytes, inline.bytes);
}

#[test]
fn null_records_and_unknown_tags_are_accepted() {
    let partition = oracle::fetch_response::PartitionData::default()
        .with_records(None)
        .with_aborted_transactions(None)
        .with_unknown_tagged_field(40, Bytes::from_static(b"later"));
    let topic =
        oracle::fetch_response::FetchableTopicResponse::default().with_partitions(vec![partition]);
    let mut frame = vec![0, 0, 0, 3, 0];
    oracle::FetchResponse::default()
        .with_responses(vec![topic])
        .encode(&mut frame, 12)
        .unwrap();
    let decoded = decode_response::<FetchRequest>(frame.into(), 12, 100);
    assert_eq!(decoded, Ok((3, fetch_response([Records::default()]))));
}

#[test]
fn produced_records_share_the_frame() {
    let partition_data = vec![PartitionProduceData {
        index: 0,
        records: Some("batch".into()),
    }];
    let topic_data = vec![TopicProduceData {
        partition_data,
        ..Default::default()
    }];
    let frame = Bytes::from(request_frame(
        9,
        &ProduceRequest {
            topic_data,
            ..Default::default()
        },
    ));
    let request = decode_request::<ProduceRequest>(&frame, 2).unwrap().body;
    let records = request.topic_data[0].partition_data[0]
        .records
        .as_ref()
        .unwrap();
    assert!(frame.as_ptr_range().contains(&records.as_ptr()));
}

#[test]
fn limits_on_elements_and_versions_hold() {
    let decode = |frame: &[u8], max| {
        decode_request::<MetadataRequest>(&frame.to_vec().into(), max).map(|found| found.elements)
    };
    let mut frame = request_frame(1, &metadata_request(&[None, None, None]));
    assert_eq!(decode(&frame, 3), Ok(3));
    assert_eq!(decode(&frame, 2), Err(DecodeError::TooManyElements(2)));
    frame.extend([0; 3]);
    assert_eq!(decode(&frame, 3), Ok(3), "trailing bytes are ignored");
    frame[10..14].copy_from_slice(&i32::MAX.to_be_bytes());
    assert_eq!(decode(&frame, usize::MAX), Err(DecodeError::Truncated));
    frame[3] = 14;
    assert_eq!(
        decode(&frame, 3),
        Err(DecodeError::UnsupportedVersion {
            api: "Metadata",
            version: 14
        })
    );
}

#[test]
fn null_becomes_empty_where_a_version_forbids_it() {
    assert_eq!(
        round_trip(0, &MetadataRequest::default()).topics,
        Some(vec![])
    );
    assert_eq!(round_trip(1, &MetadataRequest::default()).topics, None);
    assert_eq!(
        round_trip(9, &metadata_request(&[None])),
        metadata_request(&[Some(String::new())])
    );
}

#[test]
fn an_overlong_string_is_cut_between_characters() {
    for version in [1, 12] {
        let truncated = round_trip(version, &metadata_request(&[Some("é".repeat(20_000))]));
        assert_eq!(truncated, metadata_request(&[Some("é".repeat(16_383))]));
    }
}

#[test]
fn error_codes_match_the_oracle() {
    for code in -5..300 {
        let ours = ErrorCode(code);
        let (name, retriable) = match ResponseError::try_from_code(code) {
            None => ("none".to_owned(), false),
            Some(ResponseError::Unknown(_)) => (format!("error code {code}"), false),
            Some(known) => (format!("{known:?}").to_lowercase(), known.is_retriable()),
        };
        assert_eq!(ours.to_string().replace('_', "").to_lowercase(), name);
        assert_eq!(ours.is_retriable(), retriable, "{ours}");
    }
}

#[test]
fn a_uuid_displays_as_url_safe_base64() {
    assert_eq!(
        Uuid(1_u128.to_be_bytes()).to_string(),
        "AAAAAAAAAAAAAAAAAAAAAQ"
    );
    assert_eq!(Uuid([0xfb; 16]).to_string(), "-_v7-_v7-_v7-_v7-_v7-w");
}
