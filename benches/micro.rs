//! Micro-benchmarks of the steps that every record takes: `cargo bench`.

use std::hint::black_box;
use std::time::Duration;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ringmill::Probe;
use ringmill::wire::batch::{Batch, BatchBuilder, Compression, ValidationConfig, validate};
use ringmill::wire::messages::*;
use ringmill::wire::{Output, decode_request, encode_request, encode_response};
use rustix::thread::{CpuSet, sched_getaffinity};

const VERSION: i16 = 13;
const RULES: ValidationConfig = ValidationConfig {
    recompress_level: None,
    decompressed_record_bytes_max: i32::MAX,
    batch_bytes_max: usize::MAX,
    decompressed_bytes_max: 64 << 20,
    zstd_allowed: true,
    keys_required: false,
    recompress: None,
    log_append_time: false,
    now_ms: 0,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
};

/// Half of each value is random.
fn batch(records: usize, record_bytes: usize, codec: Compression) -> Bytes {
    let (mut builder, mut value) = (BatchBuilder::new(codec), vec![0; record_bytes]);
    for _ in 0..records {
        fastrand::fill(&mut value[..record_bytes / 2]);
        builder.push(0, None, Some(&value), &[]);
    }
    builder.finish()
}

fn checked(records: usize, record_bytes: usize) -> Batch {
    validate(batch(records, record_bytes, Compression::None), &RULES).unwrap()
}

fn codec(criterion: &mut Criterion) {
    let partition = |index| PartitionProduceData {
        index,
        records: Some(batch(1, 100, Compression::None)),
    };
    let request = ProduceRequest {
        topic_data: vec![TopicProduceData {
            partition_data: (0..20).map(partition).collect(),
            ..Default::default()
        }],
        ..Default::default()
    };
    let response = ProduceResponse {
        responses: vec![TopicProduceResponse {
            partition_responses: vec![Default::default(); 20],
            ..Default::default()
        }],
        ..Default::default()
    };
    let mut out = Output::default();
    encode_request(&mut out, 1, VERSION, "bench", &request);
    let frame = Bytes::copy_from_slice(&out.bytes[4..]);
    criterion.bench_function("codec/decode a Produce of 20 partitions", |bencher| {
        bencher.iter(|| decode_request::<ProduceRequest>(black_box(&frame), 100).unwrap());
    });
    criterion.bench_function("codec/encode its reply", |bencher| {
        bencher.iter(|| {
            out.clear();
            encode_response::<ProduceRequest>(&mut out, 1, VERSION, black_box(&response));
        });
    });
}

fn validation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate 250 records of 1 KiB");
    group.throughput(Throughput::Bytes(250 << 10));
    for codec in Compression::ALL {
        let bytes = batch(250, 1024, codec);
        group.bench_function(codec.to_string(), |bencher| {
            bencher.iter(|| validate(black_box(bytes.clone()), &RULES).unwrap());
        });
    }
}

fn shards(criterion: &mut Criterion) {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect();
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let probe = Probe::start(dir.path(), [cpus[0], cpus[cpus.len() - 1]]);
    for at_once in [1, 64] {
        criterion.bench_function(&format!("mesh/{at_once} at once"), |bencher| {
            bencher.iter_custom(|rounds| probe.mesh(rounds, at_once));
        });
    }
    for (name, at_once, batch) in [
        ("1 record of 100 B", 1, checked(1, 100)),
        ("250 batches of 100 B", 250, checked(1, 100)),
        ("4 batches of 250 KiB", 4, checked(250, 1024)),
    ] {
        criterion.bench_function(&format!("append/{name}"), |bencher| {
            bencher.iter_custom(|rounds| probe.append(rounds, at_once, batch.clone()));
        });
    }
    // Four times what the caches hold.
    probe.append(256, 64, checked(16, 1024));
    criterion.bench_function("index/read a batch at a random offset", |bencher| {
        bencher.iter_custom(|rounds| probe.seek(rounds));
    });
}

criterion_group! {
    name = micro;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20);
    targets = codec, validation, shards
}
criterion_main!(micro);
