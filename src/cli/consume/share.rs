//! `ringmill consume --share-group`.

use super::Consume;
use super::printer::Printer;
use crate::cli::failure::Outcome;
use crate::cli::output::{counted, say};
use crate::client::consumer::Sink;
use crate::client::{Client, Partition, Polled, ShareConsumer};

const RECORDS_AT_ONCE: u64 = 500;

fn warn_of_unconfirmed(polled: &Polled) {
    if polled.unconfirmed_count > 0 {
        say(format_args!(
            "warning: the group may deliver {} again",
            counted(polled.unconfirmed_count, "printed record")
        ));
    }
}

impl Consume {
    pub(super) fn run_in_share_group(&self, client: Client, group: &str) -> Outcome {
        let (mut consumer, mut printer) = (
            ShareConsumer::new(client, group, self.topics.clone()),
            Printer::new(self),
        );
        let mut read = || {
            while !consumer.client.is_stopping() && !printer.has_enough() {
                let left = self.count.map_or(u64::MAX, |count| count - printer.printed);
                let polled = consumer.poll(left.min(RECORDS_AT_ONCE) as i32, true)?;
                warn_of_unconfirmed(&polled);
                for delivery in polled.deliveries {
                    let (partition, mut is_whole) =
                        (Partition::new(&delivery.topic, delivery.partition), true);
                    delivery.for_each(|record| {
                        is_whole &= printer.record(&partition, record).is_continue()
                    })?;
                    printer.flush()?;
                    if is_whole {
                        consumer.accept(delivery);
                    }
                }
            }
            Ok(())
        };
        let outcome = read();
        warn_of_unconfirmed(&consumer.close());
        outcome
    }
}
