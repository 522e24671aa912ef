//! Runs `ringmill` commands. One that is dropped while it runs is killed.

use std::fs::File;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use serde_json::Value;

use crate::support::{Client, Target, wait_until};

/// `words` are split at spaces.
pub fn ringmill(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill"));
    command.args(words.split(' '));
    (command.stdin(Stdio::piped()).stdout(Stdio::piped())).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub bytes: Vec<u8>,
    pub said: String,
}

impl Ended {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        Vec::from_iter(self.text().lines().map(|line| line.parse().unwrap()))
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.fails(0, "")
    }

    #[track_caller]
    pub fn fails(self, status: i32, cause: &str) -> Self {
        let is_expected = self.status == Some(status) && self.said.contains(cause);
        assert!(is_expected, "status {:?}: {}", self.status, self.said);
        self
    }
}

/// What a pipe has given so far.
struct Tap(Arc<Mutex<Vec<u8>>>, JoinHandle<()>);

impl Tap {
    fn new(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let copy = move || {
            let (mut pipe, mut buffer) = (pipe, [0; 1 << 16]);
            while let Some(Ok(len @ 1..)) = pipe.as_mut().map(|it| it.read(&mut buffer)) {
                sink.lock().unwrap().extend(&buffer[..len]);
            }
        };
        Self(bytes, thread::spawn(copy))
    }

    fn all(&self) -> Vec<u8> {
        wait_until("the output ends", || self.1.is_finished());
        self.0.lock().unwrap().clone()
    }
}

pub struct Running {
    child: Child,
    out: Tap,
    err: Tap,
}

impl Running {
    pub fn new(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (out, err) = (Tap::new(child.stdout.take()), Tap::new(child.stderr.take()));
        Self { child, out, err }
    }

    /// With a terminal for its output and its messages.
    pub fn on_terminal(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let screen = pty::openpt(flags).unwrap();
        pty::unlockpt(&screen).unwrap();
        let terminal = || pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
        let mut running = Self::new(command.stdout(terminal()).stderr(terminal()));
        running.out = Tap::new(Some(File::from(screen)));
        running
    }

    /// With a terminal for its input too, on which `answer` is typed.
    pub fn answering(mut command: Command, answer: &str) -> Ended {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut screen = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&screen).unwrap();
        let terminal = || pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
        let running = Self::new(command.stdin(terminal()).stderr(terminal()));
        writeln!(screen, "{answer}").unwrap();
        running.finish()
    }

    /// A command may end without reading it all.
    pub fn feed(&mut self, bytes: &[u8]) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(bytes);
    }

    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&self.out.0.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn until_printed(&self, text: &str) {
        wait_until(&format!("it prints {text:?}"), || {
            self.printed().contains(text)
        });
    }

    pub fn interrupt(mut self) -> Ended {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.wait()
    }

    pub fn finish(mut self) -> Ended {
        self.child.stdin = None;
        self.wait()
    }

    fn wait(&mut self) -> Ended {
        wait_until("the command ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        Ended {
            status: self.child.wait().unwrap().code(),
            bytes: self.out.all(),
            said: String::from_utf8(self.err.all()).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// `ringmill log`.
pub fn log(words: &str, path: &Path) -> Ended {
    run(ringmill(&format!("log {words}")).arg(path))
}

pub fn run(command: &mut Command) -> Ended {
    Running::new(command).finish()
}

/// The client commands, aimed at one broker.
pub struct Cli(pub SocketAddr);

impl Cli {
    /// For a test that also holds against Apache Kafka.
    pub fn start() -> (Target, Client, Self) {
        let (target, client) = Target::start();
        let cli = Self(target.address);
        (target, client, cli)
    }

    pub fn command(&self, words: &str) -> Command {
        ringmill(&format!("{words} -b {}", self.0))
    }

    pub fn spawn(&self, words: &str) -> Running {
        Running::new(&mut self.command(words))
    }

    pub fn run(&self, words: &str) -> Ended {
        self.spawn(words).finish()
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, words: &str) -> Ended {
        let mut running = self.spawn(words);
        running.feed(input.as_ref());
        running.finish()
    }

    #[track_caller]
    pub fn text(&self, words: &str) -> String {
        self.run(words).ok().text()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} --json")).ok().json()
    }
}

/// One field of every row.
pub fn column(rows: &Value, name: &str) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[name].clone()).collect()
}

/// Each number on a line.
pub fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
