//! `ringmill group describe`, for a share group.

use super::failure::Outcome;
use super::output::{Cell, Report, Table, row};
use crate::admin::{self, ShareOffsets};
use crate::client::Client;
use crate::wire::described::Group;
use crate::wire::messages::SharePartitionProgress;

pub(super) fn describe(client: &mut Client, group: &Group, members: Table) -> Outcome<Report> {
    let (ShareOffsets { starts, lags }, progress) = (
        client.share_offsets(&group.group)?,
        client.group_progress(&group.group),
    );
    let (counts, (_, ends)) = (
        admin::share_progress(progress.as_ref()),
        client.bounds(&Vec::from_iter(starts.keys().cloned())),
    );
    let offsets = starts.iter().map(|(it, start)| {
        let count = |of: fn(&SharePartitionProgress) -> i64| counts.get(it).map(|it| of(it));
        row![
            &*it.topic,
            it.index,
            *start,
            ends.get(it).copied(),
            lags.get(it).copied(),
            count(|it| it.in_flight),
            count(|it| it.delayed),
            count(|it| it.redeliveries)
        ]
    });
    let total = |of: fn(&SharePartitionProgress) -> i64| {
        progress
            .as_ref()
            .map(|it| it.share_partitions.iter().map(of).sum::<i64>())
    };
    let rate = progress.as_ref().map(|it| it.consume_rate.round() as i64);
    Ok(Report::default()
        .fact("group", &*group.group)
        .fact("state", &*group.state)
        .fact("protocol", group.protocol)
        .fact("coordinator", group.coordinator)
        .fact(
            "lag",
            starts
                .keys()
                .map(|it| lags.get(it).copied())
                .sum::<Option<i64>>(),
        )
        .fact("in_flight", total(|it| it.in_flight))
        .fact("delayed", total(|it| it.delayed))
        .fact("redeliveries", total(|it| it.redeliveries))
        .fact(
            "consume_rate",
            rate.map(|it| Cell::new(&format!("{it} records/s"), it)),
        )
        .table("members", members)
        .table(
            "offsets",
            Table::new(
                "topic partition start_offset high_watermark lag in_flight delayed redeliveries",
                offsets,
            ),
        ))
}
