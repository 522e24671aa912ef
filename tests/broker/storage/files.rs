//! A file that is missing, empty or older than those beside it is damage, and never taken for sound.

use std::fs::{self, File};
use std::path::PathBuf;

use bytes::Bytes;

use crate::cli::runner::{log, ringmill, run};
use crate::support::backup::remove;
use crate::support::{Broker, Setup, Topic, wait_until};

type Harm<'a> = (&'a str, Box<dyn Fn() + 'a>);

struct Scene {
    setup: Setup,
    topic: Topic,
    sent: Vec<Bytes>,
    /// Of the run before, and of the last run before its last checkpoint.
    backups: [PathBuf; 2],
}

impl Scene {
    fn new(end: fn(Broker)) -> Self {
        let setup = Setup::new(1).set("log.flush.offset.checkpoint.interval.ms", 50);
        setup.start().stop();
        let earlier_run = setup.back_up();
        let broker = setup.start();
        broker.freeze();
        let same_run = setup.back_up();
        broker.thaw();
        let mut client = broker.connect();
        // A crash can leave the superblock one write behind the metadata, but not two.
        let [topic, _] = [1, 1].map(|partitions| client.create_topic(partitions, &[]));
        let checkpoints = || broker.metric_total("ringmill_checkpoints_total");
        let (before, mut sent) = (checkpoints(), client.fill(&topic, 0, 5, 100));
        wait_until("a checkpoint", || checkpoints() > before);
        // Now only the journal's end changes the superblock. The second change has all of the above.
        let superblock = || fs::read(setup.data_dir.join("superblock")).unwrap();
        for _ in 0..2 {
            let before = superblock();
            sent.extend(client.fill(&topic, 0, 1, 100));
            wait_until("the superblock has a later end", || superblock() != before);
        }
        end(broker);
        Self {
            setup,
            topic,
            sent,
            backups: [earlier_run, same_run],
        }
    }

    /// Does each harm to a fresh copy of the directory, and then calls `check`.
    fn harm(&self, name: &str, backups: &[PathBuf], check: impl Fn(&str)) {
        let (sound, path) = (self.setup.back_up(), self.setup.data_dir.join(name));
        let mut harms: Vec<Harm> = vec![("missing", Box::new(|| remove(&path)))];
        if path.is_file() {
            harms.push(("empty", Box::new(|| fs::write(&path, "").unwrap())));
        }
        for backup in backups {
            harms.push(("old", Box::new(|| self.setup.restore(backup, name))));
        }
        for (what, harm) in harms {
            harm();
            let verified = log("verify", &self.setup.data_dir).fails(1, "").text();
            assert!(verified.contains(name), "{name} is {what}: {verified}");
            check(what);
            self.setup.restore(&sound, "");
        }
    }
}

const ENDS: [fn(Broker); 2] = [Broker::kill, |broker| drop(broker.stop())];

#[test]
fn the_broker_does_not_start_without_a_file_that_may_hold_what_was_acknowledged() {
    for end in ENDS {
        let scene = Scene::new(end);
        for name in ["metadata", "superblock", "journal", "journal/0.journal"] {
            scene.harm(name, &scene.backups, |_| scene.setup.assert_refuses(name));
        }
        log("verify", &scene.setup.data_dir).ok();
        let broker = scene.setup.start();
        broker.connect().assert_log(&scene.topic, 0, &scene.sent);
    }
}

#[test]
fn it_loses_nothing_without_a_file_that_holds_no_record() {
    for end in ENDS {
        let scene = Scene::new(end);
        for (name, backups) in [
            ("journal/0-2.checkpoint", &scene.backups[1..]),
            ("unsynced", &[]),
        ] {
            scene.harm(name, backups, |_| {
                let broker = scene.setup.start();
                broker.connect().assert_log(&scene.topic, 0, &scene.sent);
            });
        }
    }
}

#[test]
fn a_shortened_journal_is_damage_until_an_operator_goes_on_without_it() {
    let scene = Scene::new(Broker::kill);
    let journal = File::options()
        .write(true)
        .open(scene.setup.data_dir.join("journal/0.journal"));
    journal.unwrap().set_len(8192).unwrap();
    scene.setup.assert_refuses("has 8192 of its");
    let recovered = run(ringmill("cluster recover --yes --data-dir").arg(&scene.setup.data_dir));
    assert!(recovered.ok().text().contains("may be short"));
    let broker = scene.setup.start();
    assert_eq!(broker.connect().topic(&scene.topic.name).id, scene.topic.id);
    broker.connect().fill(&scene.topic, 0, 1, 100);
}
