//! Groups' settings and addresses' quotas that were acknowledged outlast the faults.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use super::{NODE_TIMEOUT, World, bootstrap, checks, faults, for_each_seed, run_with};
use crate::config::{Alteration, Edit, Resource};
use crate::controller::SecurityChange;
use crate::io::sim::SimHost;
use crate::io::{race, sleep};
use crate::shard::Shard;

fn address(number: u32) -> Option<IpAddr> {
    Some(Ipv4Addr::from(number).into())
}

async fn store(shard: Rc<Shard>, number: u32) -> bool {
    let edits = [(
        "consumer.session.timeout.ms".to_owned(),
        Edit::Set("50000".to_owned()),
    )];
    let (group, alteration) = (
        Resource::Group(number.to_string()),
        Alteration {
            replaces_all: false,
            edits: edits.into(),
        },
    );
    let altered = shard.with_member(0, async |it| {
        it.alter_resource(group, alteration, false).await
    });
    let quota = vec![Ok(SecurityChange::ConnectionQuota(
        address(number),
        Some(1),
    ))];
    altered.await.is_ok() && shard.change_security(quota, false).await[0].is_ok()
}

async fn scenario(world: Rc<World>, acknowledged: Rc<RefCell<Vec<u32>>>) {
    bootstrap(&world).await;
    let client = async {
        for number in 0.. {
            if world
                .any_machine()
                .call(async move |shard| store(shard, number).await)
                .await
                == Some(true)
            {
                acknowledged.borrow_mut().push(number);
            }
            sleep(world.some_time(NODE_TIMEOUT / 4)).await;
        }
    };
    race(faults::inject(&world, None), client).await;
    race(
        checks::await_recovery(&world),
        faults::restart_the_stopped(&world),
    )
    .await;
    for machine in &world.machines {
        let has_all = async || {
            let image = machine
                .call(async |shard: Rc<Shard>| shard.view().image.clone())
                .await;
            image.is_some_and(|image| {
                acknowledged.borrow().iter().all(|number| {
                    image
                        .configs
                        .contains_key(&Resource::Group(number.to_string()))
                        && image
                            .security
                            .connection_quotas
                            .contains_key(&address(*number))
                })
            })
        };
        race(
            world.until("every node has every setting", has_all),
            faults::restart_the_stopped(&world),
        )
        .await;
    }
}

#[test]
fn faults_lose_no_acknowledged_setting() {
    let total = std::cell::Cell::new(0);
    for_each_seed(30, |seed| {
        let acknowledged = Rc::<RefCell<Vec<u32>>>::default();
        run_with(SimHost::new(seed, None), |world| {
            scenario(world, acknowledged.clone())
        });
        total.update(|it| it + acknowledged.borrow().len());
    });
    assert!(total.get() > 0);
}
