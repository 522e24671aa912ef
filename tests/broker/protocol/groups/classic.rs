//! The classic protocol.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use super::Scene;
use crate::support::group::{ClassicMember, commit};
use crate::support::{Code, outcome};

/// A leader and a follower that have joined one generation, and not yet synced.
fn pair(scene: &Scene) -> (ClassicMember, ClassicMember) {
    let (mut leader, mut follower) = (scene.classic().found("all"), scene.classic());
    follower.start_join();
    leader.await_rebalance();
    assert_eq!(leader.commit(&scene.topic, 1), Ok(()));
    assert_eq!(leader.sync(&[]), Err(Code::RebalanceInProgress));
    let led = leader.join().unwrap();
    let followed = follower.finish_join().unwrap();
    assert_eq!((led.generation_id, led.members.len()), (2, 2));
    assert_eq!((followed.generation_id, followed.members.len()), (2, 0));
    assert_eq!([led.leader, followed.leader], [leader.id(), leader.id()]);
    (leader, follower)
}

#[test]
fn followers_wait_for_the_leaders_assignment() {
    let mut scene = Scene::new(2);
    let (mut leader, mut follower) = pair(&scene);
    scene.await_state("classic", "CompletingRebalance");
    assert_eq!(follower.heartbeat(), Ok(()));
    assert_eq!(
        follower.commit(&scene.topic, 1),
        Err(Code::RebalanceInProgress)
    );
    follower.client.send(&follower.sync_request(&[]));
    assert!(follower.client.stays_silent());

    // The leader is left out, and a stranger is put in.
    let assignments = [
        (follower.id(), "all".into()),
        ("stranger".into(), "x".into()),
    ];
    assert_eq!(leader.sync(&assignments), Ok("".into()));
    assert_eq!(
        follower.client.receive::<SyncGroupRequest>().assignment,
        "all"
    );
    assert_eq!(follower.sync(&[]), Ok("all".into()));

    // Asking again changes nothing, unless it is the leader that asks.
    assert_eq!(follower.join().unwrap().generation_id, 2);
    assert_eq!(leader.heartbeat(), Ok(()));
    leader.start_join();
    follower.await_rebalance();
}

#[test]
fn only_members_of_the_current_generation_are_heard() {
    let mut scene = Scene::new(1);
    let mut member = scene.classic().found("all");
    let outsider = commit(&scene.group, &scene.topic, 0, 1);
    assert_eq!(scene.client.commit(&outsider), Err(Code::UnknownMemberId));
    for code in [Code::IllegalGeneration, Code::UnknownMemberId] {
        member.generation += 1;
        assert_eq!(member.heartbeat(), Err(code));
        assert_eq!(member.sync(&[]), Err(code));
        assert_eq!(member.commit(&scene.topic, 1), Err(code));
        member.join.member_id = "stranger".into();
    }
    assert_eq!(member.join().err(), Some(Code::UnknownMemberId));
    assert_eq!(member.leave(), Err(Code::UnknownMemberId));
    assert!(scene.client.offsets(&scene.group).is_empty());
}

#[test]
fn a_join_on_other_terms_is_refused() {
    let scene = Scene::new(1);
    let mut member = scene.classic().found("all");
    type Spoil = fn(&mut JoinGroupRequest);
    let cases: [(Spoil, _); 6] = [
        (|it| it.group_id = GroupId::default(), Code::InvalidGroupId),
        (
            |it| it.session_timeout_ms = 5_999,
            Code::InvalidSessionTimeout,
        ),
        (
            |it| it.session_timeout_ms = 1_800_001,
            Code::InvalidSessionTimeout,
        ),
        (
            |it| it.protocol_type = "connect".into(),
            Code::InconsistentGroupProtocol,
        ),
        (
            |it| it.protocols[0].name = "other".into(),
            Code::InconsistentGroupProtocol,
        ),
        (|it| it.protocols.clear(), Code::InconsistentGroupProtocol),
    ];
    for (spoil, code) in cases {
        let mut other = scene.classic();
        spoil(&mut other.join);
        assert_eq!(
            outcome(other.client.call(&other.join).error_code, ()),
            Err(code)
        );
    }
    assert_eq!(member.heartbeat(), Ok(()));
}

#[test]
fn the_group_goes_on_without_a_member_that_leaves() {
    let mut scene = Scene::new(1);
    let (mut leader, mut follower) = pair(&scene);
    follower.client.send(&follower.sync_request(&[]));
    assert_eq!(leader.leave(), Ok(()));
    let code = follower.client.receive::<SyncGroupRequest>().error_code;
    assert_eq!(outcome(code, ()), Err(Code::RebalanceInProgress));
    assert_eq!(follower.join().unwrap().leader, follower.id());
    assert_eq!(
        scene.client.delete_group(&scene.group),
        Err(Code::NonEmptyGroup)
    );
    assert_eq!(follower.leave(), Ok(()));
    scene.await_state("classic", "Empty");
    assert_eq!(scene.client.delete_group(&scene.group), Ok(()));
    assert_eq!(
        scene.client.delete_group(&scene.group),
        Err(Code::GroupIdNotFound)
    );
}

#[test]
fn a_member_that_does_not_join_or_sync_in_time_is_removed() {
    let mut scene = Scene::new(1);
    let (mut slow, mut next) = (scene.classic(), scene.classic());
    slow.join.rebalance_timeout_ms = 2_000;
    next.join.rebalance_timeout_ms = 2_000;
    let mut slow = slow.found("all");
    assert_eq!(next.join().unwrap().members.len(), 1);
    assert_eq!(slow.heartbeat(), Err(Code::UnknownMemberId));
    scene.await_state("classic", "Empty");
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_self() {
    let mut scene = Scene::new(1);
    let (mut old, mut new) = (scene.classic(), scene.classic());
    old.join.group_instance_id = Some("instance".into());
    new.join.group_instance_id = Some("instance".into());
    let mut old = old.found("all");
    let joined = new.join().unwrap();
    assert!(joined.skip_assignment && joined.leader == new.id() && new.id() != old.id());
    assert_eq!((new.generation, new.sync(&[])), (1, Ok("all".into())));
    assert_eq!(old.heartbeat(), Err(Code::FencedInstanceId));
    assert_eq!(old.commit(&scene.topic, 1), Err(Code::FencedInstanceId));
    assert_eq!(old.join().err(), Some(Code::FencedInstanceId));

    let named =
        |it: &'static str| MemberIdentity::default().with_group_instance_id(Some(it.into()));
    let remove = (LeaveGroupRequest::default().with_group_id(scene.group.clone()))
        .with_members(vec![named("other"), named("instance")]);
    let removed = scene.client.call(&remove).members;
    let outcomes: Vec<_> = removed
        .iter()
        .map(|it| outcome(it.error_code, ()))
        .collect();
    assert_eq!(outcomes, [Err(Code::UnknownMemberId), Ok(())]);
    scene.await_state("classic", "Empty");
}

#[test]
fn every_version_joins_syncs_and_leaves() {
    let mut scene = Scene::new(1);
    for version in 0..=9 {
        println!("version {version}");
        let mut member = scene.classic();
        member.join.protocol_type = "opaque".into();
        member.join.protocols[0].metadata = "not a subscription".into();
        if version == 0 {
            member.join.rebalance_timeout_ms = -1;
        }
        let mut joined = member.client.call_at(version, &member.join);
        if version >= 4 {
            assert_eq!(outcome(joined.error_code, ()), Err(Code::MemberIdRequired));
            member.join.member_id = joined.member_id;
            joined = member.client.call_at(version, &member.join);
        }
        assert_eq!(
            outcome(joined.error_code, joined.protocol_name.as_deref()),
            Ok(Some("range"))
        );
        assert_eq!(joined.members[0].metadata, "not a subscription");
        (member.join.member_id, member.generation) = (joined.member_id, joined.generation_id);
        assert!(member.id().starts_with("e2e-"));

        let mut sync = member.sync_request(&[(member.id(), "all".into())]);
        if version < 5 {
            (sync.protocol_type, sync.protocol_name) = (None, None);
        }
        assert_eq!(
            member.client.call_at(version.min(5), &sync).assignment,
            "all"
        );
        let heartbeat = member.heartbeat_request();
        assert_eq!(
            member.client.call_at(version.min(4), &heartbeat).error_code,
            0
        );

        let describe = DescribeGroupsRequest::default().with_groups(vec![scene.group.clone()]);
        let group = scene
            .client
            .call_at(version.min(6), &describe)
            .groups
            .remove(0);
        let terms = [
            &*group.group_state,
            &*group.protocol_type,
            &*group.protocol_data,
        ];
        assert_eq!(terms, ["Stable", "opaque", "range"]);
        let described = &group.members[0];
        assert_eq!(
            [&*described.client_id, &*described.client_host],
            ["e2e", "/127.0.0.1"]
        );
        assert_eq!(described.member_assignment, "all");
        let listed = scene
            .client
            .call_at(version.min(5), &ListGroupsRequest::default());
        assert!(listed.groups.iter().any(|it| it.group_id == scene.group));

        let leave = LeaveGroupRequest::default().with_group_id(scene.group.clone());
        let leave = match version {
            ..3 => leave.with_member_id(member.id()),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(member.id())]),
        };
        assert_eq!(member.client.call_at(version.min(5), &leave).error_code, 0);
        let delete = DeleteGroupsRequest::default().with_groups_names(vec![scene.group.clone()]);
        assert_eq!(
            scene.client.call_at(version.min(2), &delete).results[0].error_code,
            0
        );
        let gone = scene
            .client
            .call_at(version.min(6), &describe)
            .groups
            .remove(0);
        let expected = if version < 6 {
            Ok(())
        } else {
            Err(Code::GroupIdNotFound)
        };
        assert_eq!(
            (outcome(gone.error_code, ()), &*gone.group_state),
            (expected, "Dead")
        );
    }
}

#[test]
fn groups_are_listed_by_state_and_type() {
    let mut scene = Scene::new(1);
    let _member = scene.classic().found("all");
    for (state, kind, expected) in [
        ("stable", "CLASSIC", true),
        ("Empty", "classic", false),
        ("Stable", "consumer", false),
    ] {
        let request = (ListGroupsRequest::default().with_states_filter(vec![state.into()]))
            .with_types_filter(vec![kind.into()]);
        let groups = scene.client.call(&request).groups;
        assert_eq!(groups.iter().any(|it| it.group_id == scene.group), expected);
    }
}
