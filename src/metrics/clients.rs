//! The latest metrics that clients have pushed to this node, as OpenTelemetry's `MetricsData`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prost::Message;

/// For all clients, counted as the text that `/metrics` serves.
const BYTES_MAX: usize = 8 << 20;
/// What a line takes beyond its label values.
const POINT_BYTES: usize = 128;
const NAME_BYTES_MAX: usize = 256;

/// Declares the fields that are read here. Decoding skips the others.
macro_rules! protobuf {
    ($($name:ident { $($field:ident: $type:ty = ($($format:tt)*),)* })*) => {$(
        #[derive(Message)]
        struct $name { $(#[prost($($format)*)] $field: $type,)* }
    )*};
}

protobuf! {
    MetricsData { resources: Vec<ResourceMetrics> = (message, repeated, tag = "1"), }
    ResourceMetrics { scopes: Vec<ScopeMetrics> = (message, repeated, tag = "2"), }
    ScopeMetrics { metrics: Vec<Metric> = (message, repeated, tag = "2"), }
    Metric {
        name: String = (string, tag = "1"),
        gauge: Option<DataPoints> = (message, optional, tag = "5"),
        sum: Option<DataPoints> = (message, optional, tag = "7"),
    }
    DataPoints { points: Vec<NumberDataPoint> = (message, repeated, tag = "1"), }
    NumberDataPoint {
        double: Option<f64> = (double, optional, tag = "4"),
        int: Option<i64> = (sfixed64, optional, tag = "6"),
        attributes: Vec<KeyValue> = (message, repeated, tag = "7"),
    }
    KeyValue {
        key: String = (string, tag = "1"),
        value: Option<AnyValue> = (message, optional, tag = "2"),
    }
    AnyValue {
        text: Option<String> = (string, optional, tag = "1"),
        int: Option<i64> = (int64, optional, tag = "3"),
    }
}

/// By the metric's name, and its attributes as `key=value,...`.
pub(crate) type Points = BTreeMap<(String, String), f64>;

pub(crate) fn decode(bytes: &[u8]) -> Option<Points> {
    let attribute = |KeyValue { key, value }| {
        let value: AnyValue = Option::unwrap_or_default(value);
        format!(
            "{key}={}",
            value
                .text
                .or(value.int.map(|it| it.to_string()))
                .unwrap_or_default()
        )
    };
    let (data, mut points) = (MetricsData::decode(bytes).ok()?, Points::new());
    let metrics = data
        .resources
        .into_iter()
        .flat_map(|it| it.scopes)
        .flat_map(|it| it.metrics);
    for Metric { name, gauge, sum } in metrics.filter(|it| it.name.len() <= NAME_BYTES_MAX) {
        for point in gauge.or(sum).into_iter().flat_map(|it| it.points) {
            let attributes = Vec::from_iter(point.attributes.into_iter().map(attribute)).join(",");
            let value = point.double.or(point.int.map(|it| it as f64));
            points.extend(
                value
                    .filter(|it| it.is_finite())
                    .map(|it| ((name.clone(), attributes), it)),
            );
        }
    }
    Some(points)
}

/// With the user, so that no client can replace another's metrics.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instance {
    pub(crate) user: String,
    pub(crate) client_id: String,
    pub(crate) id: String,
}

struct Pushed {
    points: Points,
    bytes: usize,
    expires: Instant,
}

#[derive(Default)]
pub(crate) struct ClientMetrics(Mutex<BTreeMap<Instance, Pushed>>);

impl ClientMetrics {
    fn current(&self, now: Instant) -> MutexGuard<'_, BTreeMap<Instance, Pushed>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, it| it.expires > now);
        all
    }

    /// False if there is no room for them.
    pub(crate) fn replace(
        &self,
        instance: Instance,
        points: Points,
        now: Instant,
        kept: Duration,
    ) -> bool {
        let each = POINT_BYTES + instance.user.len() + instance.client_id.len() + instance.id.len();
        let bytes = points
            .keys()
            .map(|(name, attributes)| each + name.len() + attributes.len())
            .sum();
        let mut all = self.current(now);
        all.remove(&instance);
        let has_room = all.values().map(|it| it.bytes).sum::<usize>() + bytes <= BYTES_MAX;
        if has_room && bytes > 0 {
            all.insert(
                instance,
                Pushed {
                    points,
                    bytes,
                    expires: now + kept,
                },
            );
        }
        has_room
    }

    pub(crate) fn snapshot(&self, now: Instant) -> Vec<(Instance, Points)> {
        Vec::from_iter(
            self.current(now)
                .iter()
                .map(|(instance, it)| (instance.clone(), it.points.clone())),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_fill_a_bounded_space_until_they_expire() {
        let (metrics, now, kept) = (
            ClientMetrics::default(),
            Instant::now(),
            Duration::from_secs(60),
        );
        let push = |client: usize, now| {
            let instance = Instance {
                user: String::new(),
                client_id: String::new(),
                id: client.to_string(),
            };
            metrics.replace(
                instance,
                [((String::new(), "a".repeat(1 << 20)), 1.0)].into(),
                now,
                kept,
            )
        };
        assert_eq!((0..10).filter(|client| push(*client, now)).count(), 7);
        assert!(push(0, now) && push(9, now + kept));
        assert_eq!(metrics.snapshot(now + kept).len(), 1);
    }
}
