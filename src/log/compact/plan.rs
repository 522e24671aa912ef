//! Whether a log is due for compaction, and which segments a pass covers.

use super::CleanerConfig;
use crate::log::manifest::{Segment, SegmentList};
use crate::wire::Offset;

#[derive(Debug)]
pub(super) struct Plan {
    /// Closed segments from the log start offset, up to `end_offset`.
    segments: Vec<Segment>,
    /// The first offset that no pass has seen.
    pub(super) first_dirty_offset: Offset,
    pub(super) end_offset: Offset,
    /// If false, the pass runs only to delete expired tombstones.
    pub(super) is_dirty: bool,
}

impl Plan {
    /// Only segments that end by `limit` are considered.
    pub(super) fn new(
        segments: &SegmentList,
        limit: Offset,
        config: &CleanerConfig,
        now_ms: i64,
    ) -> Option<Self> {
        let first_dirty_offset = segments.compacted_until.max(segments.start_offset);
        let mut plan = Self {
            segments: Vec::new(),
            first_dirty_offset,
            end_offset: segments.start_offset,
            is_dirty: false,
        };
        let (mut dirty_bytes, mut all_bytes, mut is_overdue) = (0, 0, false);
        for (segment, next) in segments.all.iter().zip(segments.all.range(1..)) {
            let is_dirty = next.base_offset > first_dirty_offset;
            let is_too_new =
                config.lag_min_ms > 0 && now_ms - segment.newest_ms() < config.lag_min_ms;
            if next.base_offset > limit || (is_dirty && is_too_new) {
                break;
            }
            all_bytes += segment.size;
            if is_dirty {
                dirty_bytes += segment.size;
                // A pass that ran out of memory inside a segment is taken up again at once.
                is_overdue |= now_ms - segment.first_append_ms > config.lag_max_ms
                    || segments.compacted_until > segment.base_offset;
            }
            plan.segments.push(*segment);
            plan.end_offset = next.base_offset;
        }
        let is_dirty_enough =
            dirty_bytes > 0 && dirty_bytes as f64 >= config.dirty_ratio_min * all_bytes as f64;
        let has_old_tombstones =
            all_bytes > 0 && segments.tombstones_due_ms.is_some_and(|due| due <= now_ms);
        plan.is_dirty = is_dirty_enough || is_overdue;
        (plan.is_dirty || has_old_tombstones).then_some(plan)
    }

    pub(super) fn dirty_segments(&self) -> &[Segment] {
        let after_first = self
            .segments
            .partition_point(|segment| segment.base_offset <= self.first_dirty_offset);
        if self.first_dirty_offset < self.end_offset {
            &self.segments[after_first - 1..]
        } else {
            &[]
        }
    }

    /// The segments that start before `until`, in groups that each become one segment.
    pub(super) fn groups(
        &self,
        until: Offset,
        segment_bytes: u64,
    ) -> impl Iterator<Item = &[Segment]> {
        let mut rest = &self.segments[..self
            .segments
            .partition_point(|segment| segment.base_offset < until)];
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|segment| {
                bytes += segment.size;
                bytes <= segment_bytes
            });
            rest.split_off(..fitting.count().max(1))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::CleanerLimits;

    const CONFIG: CleanerConfig = CleanerConfig {
        delete_retention_ms: 0,
        lag_min_ms: 0,
        lag_max_ms: i64::MAX,
        dirty_ratio_min: 0.5,
        end_offset: Offset::ZERO,
        tombstones_end: Offset::MAX,
        limits: CleanerLimits {
            pause_while_busy: std::time::Duration::from_millis(1),
            bytes_per_second: None,
        },
    };

    /// Four closed segments and an active one, of ten records each, written a second apart.
    fn segments(compacted_until: i64) -> SegmentList {
        let segment = |n: i64| Segment {
            size: 100,
            max_timestamp: n * 1000,
            first_append_ms: n * 1000,
            ..Segment::empty(Offset(n * 10))
        };
        SegmentList {
            next_offset: Offset(50),
            compacted_until: Offset(compacted_until),
            all: (0..5).map(segment).collect(),
            ..SegmentList::empty(Offset::ZERO)
        }
    }

    #[test]
    fn ratio_lags_and_tombstones_decide_when_and_how_far() {
        let end = |segments: &SegmentList, limit, config| {
            Plan::new(segments, Offset(limit), &config, 5000).map(|plan| plan.end_offset.0)
        };
        assert_eq!(end(&segments(0), 50, CONFIG), Some(40));
        assert_eq!(end(&segments(0), 25, CONFIG), Some(20));
        assert_eq!(end(&segments(20), 50, CONFIG), Some(40));
        assert_eq!(end(&segments(30), 50, CONFIG), None);
        assert_eq!(end(&segments(35), 50, CONFIG), Some(40));
        assert_eq!(
            end(
                &segments(30),
                50,
                CleanerConfig {
                    lag_max_ms: 1999,
                    ..CONFIG
                }
            ),
            Some(40)
        );
        assert_eq!(
            end(
                &segments(30),
                50,
                CleanerConfig {
                    lag_max_ms: 2000,
                    ..CONFIG
                }
            ),
            None
        );
        assert_eq!(
            end(
                &segments(0),
                50,
                CleanerConfig {
                    lag_min_ms: 3500,
                    ..CONFIG
                }
            ),
            Some(20)
        );
        assert_eq!(
            end(
                &segments(0),
                50,
                CleanerConfig {
                    lag_min_ms: 6000,
                    ..CONFIG
                }
            ),
            None
        );
        assert_eq!(
            end(
                &SegmentList {
                    tombstones_due_ms: Some(5000),
                    ..segments(40)
                },
                50,
                CONFIG
            ),
            Some(40)
        );
        assert_eq!(
            end(
                &SegmentList {
                    tombstones_due_ms: Some(5001),
                    ..segments(40)
                },
                50,
                CONFIG
            ),
            None
        );
    }

    #[test]
    fn segments_merge_up_to_the_segment_size() {
        let plan = Plan::new(&segments(15), Offset(50), &CONFIG, 5000).unwrap();
        let sizes = |until, bytes| {
            plan.groups(Offset(until), bytes)
                .map(<[_]>::len)
                .collect::<Vec<_>>()
        };
        assert_eq!((sizes(40, 350), sizes(21, 50)), (vec![3, 1], vec![1, 1, 1]));
        assert_eq!(plan.dirty_segments()[0].base_offset, Offset(10));
    }
}
