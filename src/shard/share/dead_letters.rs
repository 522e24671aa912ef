//! Writes the records that a share group gives up on to its dead-letter topic (KIP-1191).
//!
//! A record stays unsettled until that topic has it, however long that takes.

use std::convert::Infallible;
use std::ops::{ControlFlow, Range};

use super::ShareCall;
use super::partition::SharePartitionLeader;
use crate::config::Overrides;
use crate::controller::{Change, NewTopic};
use crate::coordinator::share::{Cause, DeadLetters};
use crate::io::{now_ms, sleep};
use crate::log::{LogId, STORED_DECOMPRESSED_BYTES_MAX};
use crate::metrics::{self, Counter};
use crate::replica::Isolation;
use crate::wire::batch::{BatchBuilder, Compression, Record, for_each_record};
use crate::wire::{ErrorCode, Offset};

const ENABLE_SETTING: &str = "errors.deadletterqueue.group.enable";
const SPANS_AT_ONCE: usize = 256;
/// A batch is closed after the record that takes it past this.
const BATCH_BYTES: usize = 256 << 10;

impl SharePartitionLeader {
    pub(super) async fn send_dead_letters(&self) -> Result<Infallible, ErrorCode> {
        let mut last_reported = String::new();
        loop {
            self.changed
                .until(|| self.read(|it| !it.dead_letters(1).is_empty()) == Some(true))
                .await;
            let all = self
                .read(|it| it.dead_letters(SPANS_AT_ONCE))
                .unwrap_or_default();
            let topic = self.config.borrow().dead_letter_topic.clone();
            let sent = match &topic {
                Some(topic) => self.send(topic, all).await,
                None => Ok(all.into_iter().map(|it| it.offsets).collect()),
            };
            match sent {
                Ok(ranges) => {
                    _ = self.change(|it| ranges.into_iter().for_each(|range| it.archive(range)))
                }
                Err(cause) => {
                    if cause != last_reported {
                        tracing::warn!(
                            group = &*self.group,
                            topic,
                            "records wait for the dead-letter topic: {cause}"
                        );
                        last_reported = cause;
                    }
                    sleep(self.shard.timing().tick()).await;
                }
            }
            crate::io::yield_now().await;
        }
    }

    async fn destination(&self, name: &str) -> Result<LogId, String> {
        if self.shard.view().named(name).is_err()
            && self.shard.settings().creates_dead_letter_topics
        {
            let overrides = Overrides::from([(ENABLE_SETTING.to_owned(), "true".to_owned())]);
            let create = Change::Create(NewTopic {
                name: name.to_owned(),
                overrides,
                ..NewTopic::default()
            });
            self.shard
                .change_topics(vec![create], false)
                .await
                .remove(0)
                .map_err(|it| it.message)?;
        }
        let view = self.shard.view();
        match view.named(name).or(Err("it does not exist"))? {
            it if !it.config.is_dead_letter_queue => {
                Err(format!("its {ENABLE_SETTING} is not true"))
            }
            it if it.config.cleanup_policy.compact => {
                Err("it is compacted, and so would drop some".to_owned())
            }
            it if it.topic.id == self.id.topic => {
                Err("it is the topic that they are in".to_owned())
            }
            it => Ok(LogId {
                topic: it.topic.id,
                partition: self.id.partition % it.topic.partitions.len() as i32,
            }),
        }
    }

    /// Returns the offsets that are done.
    async fn send(&self, topic: &str, all: Vec<DeadLetters>) -> Result<Vec<Range<i64>>, String> {
        let (id, mut batch) = (
            self.destination(topic).await?,
            BatchBuilder::new(Compression::None),
        );
        let (mut done, mut count) = (Vec::new(), 0);
        for letters in all {
            let end = self
                .add(&mut batch, &letters, &mut count)
                .await
                .map_err(|code| format!("reading them gives {code}"))?;
            done.push(letters.offsets.start..end);
            if batch.size() >= BATCH_BYTES {
                break;
            }
        }
        if count > 0 {
            let leader = self
                .shard
                .view()
                .image
                .partition(id)
                .and_then(|it| it.leader);
            let call = ShareCall::Append {
                id,
                batch: batch.finish().into(),
            };
            self.shard
                .share_call::<()>(leader, call)
                .await
                .map_err(|code| format!("writing to it gives {code}"))?;
            metrics::add(Counter::ShareDeadLetters, count);
        }
        Ok(done)
    }

    /// Adds records until the batch is full, and returns the offset that it has come to.
    async fn add(
        &self,
        batch: &mut BatchBuilder,
        letters: &DeadLetters,
        count: &mut usize,
    ) -> Result<i64, ErrorCode> {
        let (source, offsets) = (
            self.shard.view().with_id(self.id.topic)?.topic.name.clone(),
            &letters.offsets,
        );
        let mut end = offsets.end;
        let mut push = |offset: i64, record: Option<&Record<'_>>| {
            if batch.size() >= BATCH_BYTES {
                end = end.min(offset);
                return ControlFlow::Break(());
            }
            let numbers = [
                self.id.partition.to_string(),
                offset.to_string(),
                letters.delivery_count.to_string(),
            ];
            let message = match letters.cause {
                Cause::Rejected => "Offset rejected by client.",
                Cause::DeliveryLimit => "Offset delivery count exceeded the threshold.",
            };
            let headers = [
                ("__dlq.errors.topic", &source[..]),
                ("__dlq.errors.partition", &numbers[0]),
                ("__dlq.errors.offset", &numbers[1]),
                ("__dlq.errors.group", &self.group),
                ("__dlq.errors.delivery.count", &numbers[2]),
                ("__dlq.errors.message", message),
            ];
            let headers = headers.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
            batch.push(
                now_ms(),
                record.and_then(|it| it.key),
                record.and_then(|it| it.value),
                &headers,
            );
            *count += 1;
            ControlFlow::Continue(())
        };
        let mut next = offsets.start;
        if self.config.borrow().copies_dead_letters {
            // A span lies within one batch.
            let records = self
                .replica()?
                .read(Offset(next), 1, true, Isolation::Uncommitted)
                .await?;
            if records.bytes == 0 && records.has_more {
                return Err(ErrorCode::REQUEST_TIMED_OUT);
            }
            records.for_each_batch(|header, bytes| {
                let _ = for_each_record(header, bytes, STORED_DECOMPRESSED_BYTES_MAX, |record| {
                    match record.offset.0 {
                        offset if offset < next => ControlFlow::Continue(()),
                        offset if offset >= offsets.end => ControlFlow::Break(()),
                        offset => {
                            (std::mem::replace(&mut next, offset + 1)..offset)
                                .try_for_each(|it| push(it, None))?;
                            push(offset, Some(record))
                        }
                    }
                });
                false
            });
        }
        // Those that cannot be copied are still named.
        let _ = (next..offsets.end).try_for_each(|offset| push(offset, None));
        Ok(end)
    }
}
