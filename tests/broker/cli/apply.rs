//! `ringmill export`, `apply` and `quota`.

use std::fs;

use serde_json::json;

use super::runner::{Cli, column};
use crate::security::with_logins;
use crate::support::Setup;

const FILE: &str = r#"
[[topics]]
name = "orders.eu"
partitions = 3
config = { retention.ms = "7d", "cleanup.policy" = "Compact" }

[[acls]]
principal = "ann"
operations = ["read", "Write"]
resource = "topic"
name = "orders."
pattern = "prefixed"

[[quotas]]
user = "*"
producer_byte_rate = "1MiB"
"#;

#[test]
fn a_file_is_applied_once_and_exported_whole() {
    let setup = with_logins(Setup::new(1));
    let (broker, path) = (setup.start(), setup.parent_dir().join("cluster.toml"));
    let apply = |text: &str, flags: &str| {
        fs::write(&path, text).unwrap();
        broker.run_as(
            "admin",
            format!("apply {} {flags}", path.display()).trim(),
            "",
        )
    };
    let planned = apply(FILE, "--check --json").fails(1, "").json();
    assert_eq!(
        column(&planned["changes"], "kind"),
        json!(["topic", "acl", "acl", "quota"])
    );
    apply(FILE, "").fails(1, "--yes");
    assert_eq!(broker.administer("export"), "");

    apply(FILE, "--yes").fails(0, "Made 4 changes");
    let exported = broker.administer("export");
    assert!(
        exported.contains("\"retention.ms\" = 604800000")
            && exported.contains("producer_byte_rate = 1048576"),
        "{exported}"
    );
    for same in [
        FILE,
        &exported,
        &format!("\u{feff}{}", FILE.replace('\n', " \r\n\r\n")),
    ] {
        apply(same, "--check --delete").fails(0, "Nothing to change");
    }

    for (bad, cause) in [
        ("name = 'orders.eu'\npartitions = 2", "none can be removed"),
        ("name = 'orders.eu'\nreplicas = 2", "2 replicas need"),
        (
            "name = 'orders.eu'\nconfig.retention.ms = 'soon'",
            "retention.ms",
        ),
        ("name = 'b'\nreplicas = 9", "replication factor"),
        (
            "name = 'b'\npartition = 9",
            "line 5: unknown field `partition`",
        ),
        ("name = 'a'", "listed twice"),
    ] {
        apply(
            &format!("[[topics]]\nname = 'a'\n[[topics]]\n{bad}"),
            "--yes --delete",
        )
        .fails(1, cause);
        assert_eq!(broker.administer("export"), exported);
    }

    let only_a = "[[topics]]\nname = 'a'";
    apply(only_a, "--yes").fails(0, "--delete would make 1 deletion");
    assert!(broker.administer("export").contains("orders.eu"));
    apply(only_a, "--yes --delete").ok();
    let left = broker.administer("export");
    assert!(
        !left.contains("orders.eu") && left.contains("[[acls]]") && left.contains("[[quotas]]")
    );
}

#[test]
fn quotas_are_set_listed_and_deleted() {
    let (_target, _, cli) = Cli::start();
    let id = crate::support::unique_name();
    let own = || {
        let mut rows = cli.json("quota list");
        rows.as_array_mut()
            .unwrap()
            .retain(|it| it["client_id"] == *id);
        column(&rows, "value")
    };
    let until = |values| crate::support::wait_until("the quotas are listed", || own() == values);
    cli.text(&format!(
        "quota set --client-id {id} producer_byte_rate=2KiB request_percentage=12.5"
    ));
    until(json!([2048.0, 12.5]));
    cli.run("quota set --client-id x produce_rate=1")
        .fails(2, "producer_byte_rate");
    cli.text(&format!("quota delete --client-id {id} producer_byte_rate"));
    until(json!([12.5]));
    cli.text(&format!("quota delete --client-id {id}"));
    until(json!([]));
    cli.run(&format!("quota delete --client-id {id}"))
        .fails(1, "no such quota");
}
