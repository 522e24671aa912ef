//! Online upgrade and downgrade of a group between the classic and consumer protocols.

use super::assignment::CurrentAssignment;
use super::classic::{ClassicGroup, EMBEDDED_ELEMENTS_MAX, Member};
use super::consumer::{ConsumerGroup, assignment_for, member_size, subscription_of};
use super::context::OperationContext;
use super::partitions::{Partitions, from_names};
use super::record::GroupRecord;
use crate::metadata::Image;
use crate::wire::Versioned;
use crate::wire::embedded::{self, Assignment};
use crate::wire::stored::*;

/// librdkafka puts data in the assignments of these, and does not need it back.
const BUILT_IN_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

/// Returns a classic member's metadata as in a consumer group, its last assignment, and the
/// partitions that it last reported as owned.
fn translate(
    member: &Member,
    image: &Image,
) -> Result<(MemberValue, [Partitions; 2]), &'static str> {
    const MALFORMED: &str = "a member's subscription or assignment is malformed";
    let subscription = subscription_of(&member.protocols).ok_or(MALFORMED)?;
    let assignment = match member.assignment.is_empty() {
        true => Assignment::default(),
        false => {
            (Assignment::parse(&member.assignment, EMBEDDED_ELEMENTS_MAX).or(Err(MALFORMED))?).1
        }
    };
    let is_built_in = BUILT_IN_ASSIGNORS.contains(&&member.protocols[0].name[..]);
    if !is_built_in && assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return Err("its assignor passes data of its own to the members");
    }
    let partitions = [
        assignment.assigned_partitions,
        subscription.owned_partitions,
    ];
    let metadata = MemberValue {
        instance_id: member.instance_id.clone(),
        rack_id: subscription.rack_id,
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        topic_names: subscription.topics,
        rebalance_timeout_ms: member.rebalance_timeout_ms,
        classic: Some(ClassicMemberMetadata {
            session_timeout_ms: member.session_timeout_ms,
            protocols: member.protocols.clone(),
        }),
        ..MemberValue::default()
    };
    Ok((metadata, partitions.map(|named| from_names(&named, image))))
}

/// The error says why the group cannot be upgraded. Nothing has changed in that case.
pub(super) fn upgrade(
    classic: &mut ClassicGroup,
    context: &mut OperationContext,
) -> Result<ConsumerGroup, &'static str> {
    if !classic.members.is_empty() && classic.protocol_type != embedded::PROTOCOL_TYPE {
        return Err("its members are not consumers");
    }
    let members = classic.members.values();
    let members: Vec<_> =
        (members.map(|it| translate(it, context.env.image))).collect::<Result<_, _>>()?;
    // Checked first, since an upgrade and a downgrade would make every member rebalance.
    let sizes = members
        .iter()
        .map(|(metadata, _)| member_size("", metadata));
    if members.len() >= context.env.settings.consumer_group_size_max
        || (!members.is_empty() && !context.admits_member(0, sizes.sum()))
    {
        return Err("it would exceed group.consumer.max.size or the memory for groups");
    }
    classic.fail_all_waiting_requests(context);
    if classic.is_recorded {
        context.entries.push(GroupRecord::ClassicGroup(None));
    }
    let mut group = ConsumerGroup::default();
    if members.is_empty() {
        return Ok(group);
    }

    // Midway through a cooperative rebalance, a member may own more than it was last assigned.
    let mut taken = Partitions::new();
    let mut held = vec![Partitions::new(); members.len()];
    for source in 0..2 {
        for ((_, claims), held) in members.iter().zip(&mut held) {
            held.extend(claims[source].iter().filter(|it| taken.insert(**it)));
        }
    }
    let epoch = classic.generation;
    let value = EpochValue {
        epoch,
        ..EpochValue::default()
    };
    group.write(context, GroupRecord::Epoch(Some(value)));
    for ((id, (metadata, _)), assigned) in classic.members.keys().zip(members).zip(held) {
        group.write(
            context,
            GroupRecord::Member(id.clone(), Some(Box::new(metadata))),
        );
        group.write(
            context,
            GroupRecord::TargetAssignment(id.clone(), Some(assigned.clone())),
        );
        let current = CurrentAssignment {
            epoch,
            previous_epoch: epoch,
            assigned,
            ..CurrentAssignment::default()
        };
        group.write(
            context,
            GroupRecord::CurrentAssignment(id.clone(), Some(current)),
        );
    }
    group.write(context, GroupRecord::TargetEpoch(Some(epoch)));
    group.tick(context);
    Ok(group)
}

/// Converts a consumer group that has only classic members left, and starts a rebalance.
pub(super) fn downgrade(
    group: &mut ConsumerGroup,
    context: &mut OperationContext,
) -> Option<ClassicGroup> {
    let all_classic_metadata = group
        .members
        .values()
        .map(|it| it.metadata.classic.as_ref());
    let all_classic_metadata: Vec<_> = all_classic_metadata.collect::<Option<_>>()?;
    let metadata = |classic_metadata: &ClassicMemberMetadata, name: &str| {
        let protocol = classic_metadata.protocols.iter().find(|it| it.name == name);
        protocol.map(|it| it.metadata.clone())
    };
    let mut names = all_classic_metadata
        .first()?
        .protocols
        .iter()
        .map(|it| &it.name);
    let protocol = names.find(|name| {
        all_classic_metadata
            .iter()
            .all(|it| metadata(it, name).is_some())
    })?;
    let members = group.members.iter().zip(&all_classic_metadata);
    let members = members.map(|((id, member), classic_metadata)| ClassicMemberValue {
        member_id: id.clone(),
        instance_id: member.metadata.instance_id.clone(),
        client_id: member.metadata.client_id.clone(),
        client_host: member.metadata.client_host.clone(),
        rebalance_timeout_ms: member.metadata.rebalance_timeout_ms,
        session_timeout_ms: classic_metadata.session_timeout_ms,
        subscription: metadata(classic_metadata, protocol).unwrap_or_default(),
        assignment: assignment_for(
            classic_metadata,
            &member.current.held().copied().collect(),
            context.env.image,
        ),
    });
    let value = ClassicGroupValue {
        protocol_type: embedded::PROTOCOL_TYPE.to_owned(),
        generation: group.members.values().map(|it| it.current.epoch).max()?,
        protocol: Some(protocol.clone()),
        // With no leader, the group rebalances even if the broker restarts first.
        leader: None,
        since_ms: context.env.now_ms,
        members: members.collect(),
    };
    group.erase(context);
    context
        .entries
        .push(GroupRecord::ClassicGroup(Some(value.clone())));
    let mut classic = ClassicGroup::restore(value);
    classic.tick(context);
    Some(classic)
}
