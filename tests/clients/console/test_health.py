"""What the console says of a cluster under load, and of its dead and frozen parts."""

import re
import signal
from pathlib import Path

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from playwright.sync_api import Page, expect

from conftest import Brokers
from console.support import (
    MARKUP,
    administer,
    api,
    column,
    figure,
    fill,
    producing,
    screenshot,
    visit,
)
from harness.brokers.cluster import Cluster
from harness.brokers.ringmill import Ringmill, set_flags
from harness.wait import TIMEOUT_S

ABOUT_2000 = re.compile(r"produced (1\.9\d?|2|2\.0\d|2\.1)k$")


def test_a_frozen_or_dead_broker_is_marked_wherever_one_looks(page: Page, broker: Ringmill) -> None:
    fill(broker, "t", 1, 30)
    visit(page, broker)
    line = page.get_by_role("img", name="Records a second").locator("path")
    expect(line).to_have_attribute("d", re.compile("^M[^M]+$"))
    banner = page.locator("#trouble")
    expect(banner).to_be_hidden()
    broker.signal(signal.SIGSTOP)
    expect(banner).to_contain_text(re.compile(r"does not answer\. What you see is (9|\d\d) s old"))
    expect(page.locator("main")).to_have_css("opacity", "0.55")
    broker.signal(signal.SIGCONT)
    expect(banner).to_be_hidden()
    page.reload()
    expect(line).to_have_attribute("d", re.compile("^M[^M]+M[^M]+$"))

    visit(page, broker, "topics/t")
    page.locator(".key").last.scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    broker.kill()
    expect(banner).to_contain_text("s old")
    expect(banner).to_be_in_viewport(ratio=1)


def test_a_cluster_under_load_loses_its_nodes(page: Page, cluster: Cluster) -> None:
    shown = cluster.nodes[1]
    assert isinstance(shown, Ringmill)
    admin = AdminClient({"bootstrap.servers": shown.address})
    topics = [NewTopic("busy", 6), NewTopic("sole", 2, replica_assignment=[[1], [3]])]
    for created in admin.create_topics(topics).values():
        created.result(TIMEOUT_S)
    rate = page.locator(".card", has_text="Records a second").locator(".legend")
    with producing(cluster.address, "busy", 2000):
        visit(page, shown, "clients")
        expect(column(page, "clients", "Client").first).to_have_text(MARKUP)
        screenshot(page, "clients")
        visit(page, shown)
        expect(page.locator(".node .replica")).to_have_count(20)
        expect(page.locator(".replica.leads")).to_have_count(8)
        expect(rate).to_have_text(ABOUT_2000)
        expect(page.locator(".stage", has_text="replication")).to_contain_text("p99")
        screenshot(page, "cluster")

        cluster.nodes[3].kill()
        expect(page.locator(".node", has_text="Node 3")).to_contain_text("fenced")
        expect(figure(page, "Nodes active")).to_have_text("2 of 3")
        expect(figure(page, "Without a leader").locator(".bad")).to_have_text("1")
        expect(rate).to_have_text(ABOUT_2000)
    api(shown, "topics/sole/produce", {"value": 1, "partition": 0})
    visit(page, shown, "topics/sole")
    expect(page.locator(".value")).to_have_text(["1"])
    expect(page.locator(".records .bad")).to_contain_text("Partition 1 could not be read")

    visit(page, shown)
    cluster.nodes[2].signal(signal.SIGSTOP)
    expect(page.locator("#trouble")).to_contain_text("no quorum")
    expect(figure(page, "Nodes active")).to_have_text(re.compile("[01] of 3"))
    cluster.nodes[2].kill()
    expect(figure(page, "Quorum")).to_have_text("none")
    screenshot(page, "broken")
    visit(page, shown, "topics")
    expect(column(page, "topics", "State").first).to_contain_text("without a leader")
    expect(page.locator(".topics .good")).to_have_count(0)


def test_moves_are_shown_until_they_end(page: Page, cluster: Cluster) -> None:
    shown = cluster.nodes[1]
    assert isinstance(shown, Ringmill)
    api(shown, "topics/t", {"replication_factor": 1})
    for _ in range(4):
        api(shown, "topics/t/produce", {"value": "x" * 900_000})
    visit(page, shown)
    administer(shown, "topic alter t -r 2 --throttle 200KiB --no-wait", user="")
    expect(column(page, "moves", "Size")).to_have_text(["3.6 MB"])
    expect(page.locator(".moves")).to_be_hidden()


def test_object_storage_is_shown(page: Page, brokers: Brokers, tmp_path: Path) -> None:
    settings = {"remote.storage.url": f"file://{tmp_path}/store", "remote.upload.interval.ms": 100}
    broker = brokers.start(*set_flags(settings | {"remote.storage.enable": "true"}))
    fill(broker, "t", 1, 100)
    for place in ["topics/t", ""]:
        visit(page, broker, place)
        expect(figure(page, "In object storage")).to_contain_text("kB")
    expect(figure(page, "Last restore point")).to_contain_text("ago")
