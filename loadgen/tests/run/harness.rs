//! Real `ringmill` and `loadgen` processes, and a small client to look at the broker with.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringmill::wire::messages::*;
use ringmill::wire::{self, Output, Records, Request};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const LOADGEN: &str = env!("CARGO_BIN_EXE_loadgen");
const TIMEOUT: Duration = Duration::from_secs(60);

/// A child that does not outlive its test.
pub struct Process(Child);

impl Process {
    /// loadgen, in `dir`.
    pub fn start(dir: &Path, arguments: &str) -> Self {
        let mut command = Command::new(LOADGEN);
        command.args(arguments.split_whitespace()).current_dir(dir);
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    pub fn status(&mut self) -> Option<i32> {
        wait_for("loadgen to exit", || self.0.try_wait().unwrap()).code()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn scratch_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// With its length.
pub fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame)?;
    let len = u32::from_be_bytes(frame[..4].try_into().unwrap());
    frame.resize(4 + len as usize, 0);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}

pub fn call<R: Request>(address: &str, version: i16, request: &R) -> R::Response {
    let mut out = Output::default();
    wire::encode_request(&mut out, 1, version, "test", request);
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(&out.bytes).unwrap();
    let frame = Bytes::from(read_frame(&mut stream).unwrap()).slice(4..);
    wire::decode_response::<R>(frame, version, usize::MAX)
        .unwrap()
        .1
}

pub struct Broker {
    pub process: Process,
    pub address: String,
    data: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::start_in(scratch_dir(), "")
    }

    /// After `kill -9`, on the same port.
    pub fn restart(self) -> Self {
        drop(self.process);
        Self::start_in(self.data, &format!("--listen {}", self.address))
    }

    pub fn start_in(data: TempDir, flags: &str) -> Self {
        let child = Command::new(Path::new(LOADGEN).with_file_name("ringmill"))
            .args("serve --listen 127.0.0.1:0 --http off --shards 1 --memory 128MiB".split(' '))
            .args(flags.split_whitespace())
            .arg("--data-dir")
            .arg(data.path())
            .stderr(Stdio::piped())
            .spawn();
        let mut process =
            Process(child.expect("ringmill should be beside loadgen: run `cargo build`"));
        let log = BufReader::new(process.0.stderr.take().unwrap());
        let (sender, ready) = mpsc::channel();
        std::thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                eprintln!("{line}");
                if let Some((_, rest)) = line.split_once("ready kafka=") {
                    let _ = sender.send(rest.split(' ').next().unwrap().to_owned());
                }
            }
        });
        let address = ready
            .recv_timeout(TIMEOUT)
            .expect("ringmill should become ready");
        Self {
            process,
            address,
            data,
        }
    }

    pub fn call<R: Request>(&self, version: i16, request: &R) -> R::Response {
        call(&self.address, version, request)
    }

    pub fn topics(&self) -> Vec<String> {
        let topics = self.call(4, &MetadataRequest::default()).topics;
        topics.into_iter().filter_map(|topic| topic.name).collect()
    }

    pub fn records_in(&self, topic: &str, partitions: i32) -> u64 {
        let latest = |partition_index| ListOffsetsPartition {
            partition_index,
            timestamp: -1,
            ..Default::default()
        };
        let (name, partitions) = (topic.into(), (0..partitions).map(latest).collect());
        let topics = vec![ListOffsetsTopic { name, partitions }];
        let mut reply = self.call(
            5,
            &ListOffsetsRequest {
                topics,
                ..Default::default()
            },
        );
        reply
            .topics
            .remove(0)
            .partitions
            .iter()
            .map(|it| it.offset as u64)
            .sum()
    }

    /// Waits for the first batch of a partition.
    pub fn first_batch(&self, topic: &str, partition: i32) -> Bytes {
        let partitions = vec![FetchPartition {
            partition,
            partition_max_bytes: 1,
            ..Default::default()
        }];
        let topics = vec![FetchTopic {
            topic: topic.into(),
            partitions,
            ..Default::default()
        }];
        let request = FetchRequest {
            topics,
            ..Default::default()
        };
        wait_for("a batch", || {
            match self
                .call(11, &request)
                .responses
                .pop()?
                .partitions
                .pop()?
                .records
            {
                Records::Inline(batch) if !batch.is_empty() => Some(batch),
                _ => None,
            }
        })
    }
}

/// Runs loadgen in `dir`, and returns its status and all that it printed.
pub fn loadgen(dir: &Path, arguments: &str) -> (Option<i32>, String) {
    let output = Command::new(LOADGEN)
        .args(arguments.split_whitespace())
        .current_dir(dir)
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

pub struct Run {
    pub process: Process,
    out: TempDir,
}

pub struct Finished {
    pub status: Option<i32>,
    pub stderr: String,
    out: TempDir,
}

impl Run {
    pub fn start(address: &str, flags: &str) -> Self {
        Self::start_with(address, flags, &[])
    }

    /// `more` may hold spaces.
    pub fn start_with(address: &str, flags: &str, more: &[&str]) -> Self {
        let out = scratch_dir();
        let child = Command::new(LOADGEN)
            .args(["run", "-b", address])
            .args(flags.split_whitespace())
            .args(more)
            .arg("--out")
            .arg(out.path())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn();
        Self {
            process: Process(child.unwrap()),
            out,
        }
    }

    pub fn finish(mut self) -> Finished {
        let status = self.process.status();
        let stderr = io::read_to_string(self.process.0.stderr.take().unwrap()).unwrap();
        Finished {
            status,
            stderr,
            out: self.out,
        }
    }
}

impl Finished {
    pub fn file(&self, name: &str) -> PathBuf {
        self.out.path().join(name)
    }

    pub fn count(&self, pointer: &str) -> u64 {
        self.number(pointer) as u64
    }

    /// From `result.json`, by JSON pointer.
    pub fn number(&self, pointer: &str) -> f64 {
        let text = std::fs::read(self.file("result.json")).expect(&self.stderr);
        let result: serde_json::Value = serde_json::from_slice(&text).unwrap();
        result
            .pointer(pointer)
            .and_then(|value| value.as_f64())
            .expect(pointer)
    }

    #[track_caller]
    pub fn assert_passed(&self) {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
    }

    #[track_caller]
    pub fn assert_failed(&self, cause: &str) {
        assert!(
            matches!(self.status, Some(1 | 2)),
            "{:?}: {}",
            self.status,
            self.stderr
        );
        assert!(
            self.stderr.contains(cause),
            "no {cause:?} in {}",
            self.stderr
        );
    }
}
