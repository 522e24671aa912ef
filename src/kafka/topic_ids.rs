//! The versions of the offset APIs that name topics by id. Their requests are given names before
//! they are authorized and handled, and their responses ids afterwards.

use std::any::Any;

use crate::shard::View;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Request, Uuid};

/// Completes a response, with the view that its request was resolved in.
pub(super) type Completion = Box<dyn FnOnce(&mut dyn Any, &View)>;

fn name_of(view: &View, id: Uuid) -> Option<String> {
    Some(view.with_id(id).ok()?.topic.name.clone())
}

fn id_of(view: &View, name: &str) -> Option<Uuid> {
    Some(view.named(name).ok()?.topic.id)
}

/// Takes out the topics that are unknown, and gives the others their names.
macro_rules! take_unknown {
    ($topics:expr, $view:expr) => {
        Vec::from_iter($topics.extract_if(.., |it| {
            name_of($view, it.topic_id)
                .map(|name| it.name = name)
                .is_none()
        }))
    };
}

macro_rules! resolve_commit {
    ($request:expr, $view:expr, $Response:ty) => {{
        let unknown = take_unknown!($request.topics, $view);
        completion(|response: &mut $Response, view| {
            (response.topics.iter_mut())
                .for_each(|it| it.topic_id = id_of(view, &it.name).unwrap_or_default());
            response.topics.extend(unknown.into_iter().map(|topic| {
                OffsetCommitResponseTopic {
                    topic_id: topic.topic_id,
                    partitions: Vec::from_iter(topic.partitions.iter().map(|it| {
                        OffsetCommitResponsePartition {
                            partition_index: it.partition_index,
                            error_code: ErrorCode::UNKNOWN_TOPIC_ID,
                        }
                    })),
                    ..Default::default()
                }
                .into()
            }));
        })
    }};
}

fn completion<T: 'static>(complete: impl FnOnce(&mut T, &View) + 'static) -> Completion {
    Box::new(|response, view| {
        complete(
            response
                .downcast_mut()
                .expect("it is the request's response"),
            view,
        )
    })
}

fn resolve_fetch(request: &mut OffsetFetchRequest, view: &View) -> Completion {
    let mut unknown = std::collections::BTreeMap::new();
    for group in &mut request.groups {
        let topics = group
            .topics
            .as_mut()
            .map(|topics| take_unknown!(topics, view));
        unknown
            .entry(group.group_id.clone())
            .or_insert(topics.unwrap_or_default());
    }
    let refused = |topic: OffsetFetchRequestTopics| OffsetFetchResponseTopics {
        topic_id: topic.topic_id,
        partitions: Vec::from_iter(topic.partition_indexes.into_iter().map(|partition_index| {
            OffsetFetchResponsePartitions {
                partition_index,
                committed_offset: -1,
                metadata: Some(String::new()),
                error_code: ErrorCode::UNKNOWN_TOPIC_ID,
                ..Default::default()
            }
        })),
        ..Default::default()
    };
    completion(move |response: &mut OffsetFetchResponse, view| {
        for group in response
            .groups
            .iter_mut()
            .filter(|it| it.error_code == ErrorCode::NONE)
        {
            group
                .topics
                .retain_mut(|it| id_of(view, &it.name).map(|id| it.topic_id = id).is_some());
            group.topics.extend(
                unknown
                    .remove(&group.group_id)
                    .into_iter()
                    .flatten()
                    .map(refused),
            );
        }
    })
}

pub(super) fn uses_ids<R: Request>(version: i16) -> bool {
    matches!(
        (R::KEY, version),
        (OffsetCommitRequest::KEY | OffsetFetchRequest::KEY, 10..)
            | (TxnOffsetCommitRequest::KEY, 6..)
    )
}

pub(super) fn resolve(request: &mut dyn Any, view: &View) -> Option<Completion> {
    if let Some(request) = request.downcast_mut::<OffsetCommitRequest>() {
        return Some(resolve_commit!(request, view, OffsetCommitResponse));
    }
    if let Some(request) = request.downcast_mut::<TxnOffsetCommitRequest>() {
        return Some(resolve_commit!(request, view, TxnOffsetCommitResponse));
    }
    Some(resolve_fetch(request.downcast_mut()?, view))
}
