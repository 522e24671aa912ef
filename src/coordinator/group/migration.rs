//! Moving a live group from one protocol to the other.

use super::assignment::Current;
use super::classic::{Classic, EMBEDDED_ELEMENTS_MAX, Member};
use super::consumer::{Consumers, assignment_for, subscription_of, weight_of};
use super::context::OperationContext;
use super::partitions::{Partitions, from_names};
use super::record::Entry;
use crate::metadata::Image;
use crate::wire::Versioned;
use crate::wire::embedded::{self, Assignment};
use crate::wire::stored::*;

/// librdkafka puts data in the assignments of these, and does not need it back.
const STOCK_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

/// A classic member as a consumer group sees it, what it was last assigned, and what it last
/// said that it owns.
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
    let is_stock = STOCK_ASSIGNORS.contains(&&member.protocols[0].name[..]);
    if !is_stock && assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return Err("its assignor passes data of its own to the members");
    }
    let partitions = [
        assignment.assigned_partitions,
        subscription.owned_partitions,
    ];
    let about = MemberValue {
        instance_id: member.instance_id.clone(),
        rack_id: subscription.rack_id,
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        topic_names: subscription.topics,
        rebalance_timeout_ms: member.rebalance_timeout_ms,
        classic: Some(ClassicTerms {
            session_timeout_ms: member.session_timeout_ms,
            protocols: member.protocols.clone(),
        }),
        ..MemberValue::default()
    };
    Ok((about, partitions.map(|named| from_names(&named, image))))
}

/// The error says why the group cannot move, and then nothing has changed.
pub(super) fn upgrade(
    classic: &mut Classic,
    context: &mut OperationContext,
) -> Result<Consumers, &'static str> {
    if !classic.members.is_empty() && classic.protocol_type != embedded::PROTOCOL_TYPE {
        return Err("its members are not consumers");
    }
    let members = classic.members.values();
    let members: Vec<_> =
        (members.map(|it| translate(it, context.env.image))).collect::<Result<_, _>>()?;
    // Checked first, since moving there and back would have every member rebalance.
    let weights = members.iter().map(|(about, _)| weight_of("", about));
    if members.len() >= context.env.settings.consumer_group_size_max
        || (!members.is_empty() && !context.admits_member(0, weights.sum()))
    {
        return Err("it would exceed group.consumer.max.size or the memory for groups");
    }
    classic.dismiss_all(context);
    if classic.is_recorded {
        context.entries.push(Entry::Classic(None));
    }
    let mut group = Consumers::default();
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
    group.write(context, Entry::Epoch(Some(value)));
    for ((id, (about, _)), assigned) in classic.members.keys().zip(members).zip(held) {
        group.write(context, Entry::Member(id.clone(), Some(Box::new(about))));
        group.write(context, Entry::Target(id.clone(), Some(assigned.clone())));
        let current = Current {
            epoch,
            previous_epoch: epoch,
            assigned,
            ..Current::default()
        };
        group.write(context, Entry::Current(id.clone(), Some(current)));
    }
    group.write(context, Entry::TargetEpoch(Some(epoch)));
    group.tick(context);
    Ok(group)
}

/// Makes a classic group of one that has only classic members left, and has it rebalance.
pub(super) fn downgrade(group: &mut Consumers, context: &mut OperationContext) -> Option<Classic> {
    let all_terms = group.members.values().map(|it| it.about.classic.as_ref());
    let all_terms: Vec<_> = all_terms.collect::<Option<_>>()?;
    let metadata = |terms: &ClassicTerms, name: &str| {
        let protocol = terms.protocols.iter().find(|it| it.name == name);
        protocol.map(|it| it.metadata.clone())
    };
    let mut names = all_terms.first()?.protocols.iter().map(|it| &it.name);
    let protocol = names.find(|name| all_terms.iter().all(|it| metadata(it, name).is_some()))?;
    let members = group.members.iter().zip(&all_terms);
    let members = members.map(|((id, member), terms)| ClassicMemberValue {
        member_id: id.clone(),
        instance_id: member.about.instance_id.clone(),
        client_id: member.about.client_id.clone(),
        client_host: member.about.client_host.clone(),
        rebalance_timeout_ms: member.about.rebalance_timeout_ms,
        session_timeout_ms: terms.session_timeout_ms,
        subscription: metadata(terms, protocol).unwrap_or_default(),
        assignment: assignment_for(
            terms,
            &member.current.held().copied().collect(),
            context.env.image,
        ),
    });
    let value = ClassicGroupValue {
        protocol_type: embedded::PROTOCOL_TYPE.to_owned(),
        generation: group.members.values().map(|it| it.current.epoch).max()?,
        protocol: Some(protocol.clone()),
        // So that it rebalances even if the broker stops first.
        leader: None,
        since_ms: context.env.now_ms,
        members: members.collect(),
    };
    group.erase(context);
    context.entries.push(Entry::Classic(Some(value.clone())));
    let mut classic = Classic::restore(value);
    classic.tick(context);
    Some(classic)
}
