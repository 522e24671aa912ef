//! A connection's share sessions (KIP-932). As in Kafka, one ends with its connection, and the
//! member's records are then released.

use std::collections::BTreeMap;
use std::future::Pending;
use std::rc::Rc;

use super::context::Context;
use crate::auth::acl::Operation;
use crate::controller::ApiError;
use crate::coordinator::share::{Acknowledgement, Demand, Verdict};
use crate::io::Permit;
use crate::log::LogId;
use crate::shard::{PartitionRequest, PartitionResult, Shard, ShareMember, ShareSessionPermit};
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(super) const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;
const ID_BYTES_MAX: usize = 1024;
/// A client has one. A proxy may bring a few.
const SESSIONS_MAX: usize = 64;
pub(super) const NO_DEMAND: Demand = Demand {
    records: 0,
    bytes: 0,
    is_record_limit_exact: true,
    has_some: false,
};

pub(super) struct ShareSession {
    member: ShareMember,
    member_id: String,
    next_epoch: i32,
    /// Only partitions that existed when they were added. Each has whether it is fetched from: one
    /// that the member has forgotten may still have records to release.
    partitions: BTreeMap<LogId, bool>,
    _permit: ShareSessionPermit,
}

impl ShareSession {
    pub(super) async fn end(self, shard: &Rc<Shard>) {
        let request = |id| PartitionRequest {
            id,
            acknowledgements: Vec::new(),
            fetches: false,
            is_new: false,
            closes: true,
        };
        let requests = self.partitions.into_keys().map(request).collect();
        shard
            .share_fetch(&self.member, requests, NO_DEMAND, None::<Pending<()>>)
            .await;
    }
}

/// What ShareFetch and ShareAcknowledge have in common.
pub(super) struct ShareRequest {
    pub(super) group_id: Option<String>,
    pub(super) member_id: Option<String>,
    pub(super) epoch: i32,
    pub(super) is_renewal: bool,
    pub(super) topics: Vec<ShareTopic>,
    /// `None` for ShareAcknowledge, which leaves the session's partitions as they are.
    pub(super) forgotten: Option<Vec<ShareForgottenTopic>>,
}

fn invalid(message: &str) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REQUEST, message)
}

/// Joins neighbouring offsets of one type.
fn acknowledgements(
    batches: &[AcknowledgementBatch],
    may_renew: bool,
) -> Result<Vec<Acknowledgement>, ApiError> {
    let mut all = Vec::<Acknowledgement>::new();
    for AcknowledgementBatch {
        first_offset: first,
        last_offset: last,
        acknowledge_types: types,
    } in batches
    {
        if *first < all.last().map_or(0, |it| it.offsets.end) || last < first || *last == i64::MAX {
            return Err(invalid("The acknowledged offsets must rise."));
        } else if types.len() != 1 && types.len() as i64 != last - first + 1 {
            return Err(invalid(
                "A batch needs one acknowledge type, or one for each offset.",
            ));
        }
        for (offset, code) in (*first..=*last).zip(types) {
            let verdict = Verdict::from_wire(*code).filter(|it| may_renew || *it != Verdict::Renew);
            let verdict = verdict.ok_or_else(|| {
                invalid("An acknowledge type is unknown, or renews without IsRenewAck.")
            })?;
            let end = 1 + if types.len() == 1 { *last } else { offset };
            match all.last_mut() {
                Some(it) if (it.offsets.end, it.verdict) == (offset, verdict) => {
                    it.offsets.end = end
                }
                _ => all.push(Acknowledgement {
                    offsets: offset..end,
                    verdict,
                }),
            }
        }
    }
    Ok(all)
}

impl Context<'_> {
    /// The place of the session that the request opens or continues.
    fn find_share_session(&self, request: &ShareRequest) -> Result<usize, ApiError> {
        let [group, member_id] = [&request.group_id, &request.member_id].map(|it| {
            it.as_deref()
                .filter(|it| (1..=ID_BYTES_MAX).contains(&it.len()))
        });
        let (group, member_id) = group
            .zip(member_id)
            .ok_or_else(|| invalid("GroupId and MemberId have 1 to 1024 bytes."))?;
        let sessions = &mut self.session.borrow_mut().share_sessions;
        let found = sessions
            .iter()
            .position(|it| (&*it.member.group, &*it.member_id) == (group, member_id));
        let stale = || {
            ApiError::new(
                ErrorCode::INVALID_SHARE_SESSION_EPOCH,
                "The share session has another epoch.",
            )
        };
        match (request.epoch, found) {
            (OPEN_EPOCH, _) if request.forgotten.is_none() => Err(stale()),
            (OPEN_EPOCH, _)
                if request
                    .topics
                    .iter()
                    .flat_map(|it| &it.partitions)
                    .any(|it| !it.acknowledgement_batches.is_empty()) =>
            {
                Err(invalid(
                    "A request that opens a share session cannot acknowledge.",
                ))
            }
            (OPEN_EPOCH, Some(at)) => {
                sessions[at].next_epoch = 1;
                sessions[at]
                    .partitions
                    .values_mut()
                    .for_each(|it| *it = false);
                Ok(at)
            }
            (OPEN_EPOCH, None) => {
                let permit = self
                    .shard
                    .admit_share_session()
                    .filter(|_| sessions.len() < SESSIONS_MAX && self.has_socket());
                sessions.push(ShareSession {
                    member: ShareMember {
                        group: group.into(),
                        holder: self.shard.host.random(),
                    },
                    member_id: member_id.to_owned(),
                    next_epoch: 1,
                    partitions: BTreeMap::new(),
                    _permit: permit.ok_or_else(|| {
                        ApiError::new(
                            ErrorCode::SHARE_SESSION_LIMIT_REACHED,
                            "There are too many share sessions (group.share.max.share.sessions).",
                        )
                    })?,
                });
                Ok(sessions.len() - 1)
            }
            (_, None) => Err(ApiError::new(
                ErrorCode::SHARE_SESSION_NOT_FOUND,
                "This connection has no such share session.",
            )),
            (epoch, Some(at)) if epoch == CLOSE_EPOCH || epoch == sessions[at].next_epoch => {
                sessions[at].next_epoch = epoch.checked_add(1).unwrap_or(1);
                Ok(at)
            }
            _ => Err(stale()),
        }
    }

    /// Returns the results of the partitions that the request names, and of others that have something to tell.
    pub(super) async fn share_request(
        &self,
        request: ShareRequest,
        demand: Demand,
        max_wait: Option<impl Future<Output = ()>>,
    ) -> Result<(BTreeMap<LogId, PartitionResult>, Permit), ApiError> {
        let at = self.find_share_session(&request)?;
        let (closes, is_fetch) = (request.epoch == CLOSE_EPOCH, request.forgotten.is_some());
        let fetches = is_fetch && !closes && !request.is_renewal;
        let (mut results, mut requests) = (BTreeMap::<_, PartitionResult>::new(), Vec::new());
        let member = {
            let (view, principal) = (self.shard.view(), self.principal());
            let check = |id: LogId| {
                let topic =
                    self.access(&view, &principal)
                        .topic(Operation::Read, "", Some(id.topic))?;
                topic
                    .topic
                    .has_partition(id.partition)
                    .then_some(())
                    .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
            };
            let (session, mut named) = (
                &mut self.session.borrow_mut().share_sessions[at],
                BTreeMap::<_, (Vec<_>, bool)>::new(),
            );
            for (topic, it) in request.topics.into_iter().flat_map(|topic| {
                topic
                    .partitions
                    .into_iter()
                    .map(move |it| (topic.topic_id, it))
            }) {
                let id = LogId {
                    topic,
                    partition: it.partition_index,
                };
                let (batches, is_new) = named.entry(id).or_default();
                batches.extend(it.acknowledgement_batches);
                *is_new |= is_fetch
                    && check(id).is_ok()
                    && session.partitions.insert(id, true) != Some(true);
                results.entry(id).or_default();
            }
            for topic in request.forgotten.iter().flatten() {
                for &partition in &topic.partitions {
                    session
                        .partitions
                        .entry(LogId {
                            topic: topic.topic_id,
                            partition,
                        })
                        .and_modify(|it| *it = false);
                }
            }
            session
                .partitions
                .retain(|id, is_fetched| *is_fetched || view.image.topics.contains_key(&id.topic));
            for (id, _) in session
                .partitions
                .iter()
                .filter(|it| closes || (fetches && *it.1))
            {
                named.entry(*id).or_default();
            }
            for (id, (batches, is_new)) in named {
                if let Err(error) = check(id) {
                    let acknowledge_error =
                        (!batches.is_empty()).then(|| ApiError::new(error, error.to_string()));
                    results.insert(
                        id,
                        PartitionResult {
                            error,
                            acknowledge_error,
                            ..Default::default()
                        },
                    );
                    continue;
                }
                let acknowledgements = acknowledgements(&batches, request.is_renewal)
                    .unwrap_or_else(|refusal| {
                        results.entry(id).or_default().acknowledge_error = Some(refusal);
                        Vec::new()
                    });
                requests.push(PartitionRequest {
                    id,
                    acknowledgements,
                    fetches: fetches && session.partitions.get(&id) == Some(&true),
                    is_new,
                    closes,
                });
            }
            let turn = (session.member.holder as usize).wrapping_add(request.epoch as usize)
                % requests.len().max(1);
            requests.rotate_left(turn);
            session.member.clone()
        };
        let ids = Vec::from_iter(requests.iter().map(|it| it.id));
        let may_wait = fetches && results.values().all(|it| it.error == ErrorCode::NONE);
        let (outcomes, memory) = self
            .shard
            .share_fetch(&member, requests, demand, max_wait.filter(|_| may_wait))
            .await;
        for (id, mut result) in ids.into_iter().zip(outcomes) {
            if let Some(named) = results.get_mut(&id) {
                result.acknowledge_error =
                    result.acknowledge_error.or(named.acknowledge_error.take());
                *named = result;
            } else if !closes && (result.error != ErrorCode::NONE || !result.acquired.is_empty()) {
                results.insert(id, result);
            }
        }
        if closes {
            self.session.borrow_mut().share_sessions.swap_remove(at);
        }
        Ok((results, memory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_become_rising_ranges_or_an_error() {
        let (rng, mut valid) = (&mut fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut offset = || {
                [i64::MIN, -1, 0, 1, 2, 3, 4, 5, i64::MAX - 1, i64::MAX]
                    [fastrand::Rng::with_seed(rng.u64(..)).usize(..10)]
            };
            let bounds = [(offset(), offset()), (offset(), offset())];
            let batches = bounds.map(|(first_offset, last_offset)| AcknowledgementBatch {
                first_offset,
                last_offset,
                acknowledge_types: Vec::from_iter((0..rng.u8(0..3)).map(|_| rng.i8(0..6))),
            });
            if let Ok(all) = acknowledgements(&batches, true) {
                valid += 1;
                assert!(
                    all.windows(2)
                        .all(|it| it[0].offsets.end <= it[1].offsets.start)
                );
                let count: i64 = all.iter().map(|it| it.offsets.end - it.offsets.start).sum();
                assert_eq!(
                    count,
                    bounds
                        .iter()
                        .map(|(first, last)| last - first + 1)
                        .sum::<i64>()
                );
            }
        }
        assert!(valid > 10);
    }
}
