//! Broker processes. Each is killed and reaped when dropped, and shows its log if the test failed.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::setup::Scratch;
use super::{Client, wait_until};

const LINES_SHOWN_ON_FAILURE: usize = 40;

pub struct Process {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
    reader: Option<JoinHandle<()>>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("RINGMILL_") {
                command.env_remove(name);
            }
        }
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let lines = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&lines);
        let reader = thread::spawn(move || {
            for line in stderr.split(b'\n').map_while(Result::ok) {
                sink.lock()
                    .unwrap()
                    .push(String::from_utf8_lossy(&line).into_owned());
            }
        });
        Self {
            child,
            lines,
            reader: Some(reader),
        }
    }

    /// Waits for the process to end, and returns its status and all that it logged.
    pub fn exit(&mut self) -> (ExitStatus, String) {
        wait_until("the broker exits", || self.has_exited());
        let status = self.reap();
        (status, self.lines.lock().unwrap().join("\n"))
    }

    fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn reap(&mut self) -> ExitStatus {
        let status = self.child.wait().unwrap();
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
        status
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let lines = self.lines.lock().unwrap();
        lines
            .iter()
            .filter(|line| line.contains(text))
            .cloned()
            .collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended_by_itself = self.has_exited();
        self.child.kill().unwrap();
        let status = self.reap();
        if thread::panicking() {
            let lines = self.lines.lock().unwrap();
            let last = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            let state = if ended_by_itself {
                status.to_string()
            } else {
                "still running".into()
            };
            eprintln!("--- broker log ({state}) ---\n{}", last.join("\n"));
        }
    }
}

/// A process that has said it is ready.
pub struct Broker {
    process: Process,
    pub kafka: SocketAddr,
    pub http: SocketAddr,
    // Last, so that the directory goes after the process.
    _scratch: Arc<Scratch>,
}

impl Broker {
    pub(super) fn start(command: Command, scratch: Arc<Scratch>) -> Self {
        let ready_line = |process: &Process| {
            let mut lines = ["ready kafka=", r#""message":"ready""#]
                .into_iter()
                .flat_map(|it| process.lines_with(it));
            lines.next()
        };
        let mut process = Process::spawn(command);
        wait_until("the broker is ready", || {
            assert!(!process.has_exited(), "the broker exited while starting");
            ready_line(&process).is_some()
        });
        let line = ready_line(&process).unwrap().replace(r#"":""#, "=");
        let address = |key| {
            let value = line
                .split([' ', '"'])
                .find_map(|word| word.strip_prefix(key));
            value.unwrap().parse().unwrap()
        };
        Self {
            kafka: address("kafka="),
            http: address("http="),
            process,
            _scratch: scratch,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.child)
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.kafka)
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.process.lines_with(text)
    }

    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        wait_until(&format!("the broker logs `{text}`"), || {
            !self.lines_with(text).is_empty()
        });
        self.lines_with(text).remove(0)
    }

    /// `kill -9`.
    pub fn kill(mut self) {
        assert!(
            !self.process.has_exited(),
            "the broker died before it was killed"
        );
    }

    pub fn freeze(&self) {
        self.process.signal(Signal::STOP);
        waitpid(
            Some(Pid::from_child(&self.process.child)),
            WaitOptions::UNTRACED,
        )
        .unwrap();
    }

    pub fn thaw(&self) {
        self.process.signal(Signal::CONT);
    }

    /// For a broker that stops by itself.
    pub fn exit(mut self) -> (ExitStatus, String) {
        self.process.exit()
    }

    /// Stops the broker cleanly, and returns its log.
    pub fn stop(self) -> String {
        self.stop_with(Signal::TERM)
    }

    pub fn stop_with(mut self, signal: Signal) -> String {
        self.process.signal(signal);
        let (status, log) = self.process.exit();
        assert_eq!(status.code(), Some(0), "after {signal:?}: {status}");
        log
    }
}
