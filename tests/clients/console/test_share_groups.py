"""A share group's page."""

from playwright.sync_api import Page, expect

from console.support import answer, column, figure, fill, press, visit
from harness.brokers.ringmill import Ringmill
from tiering.support import run


def test_a_share_group_is_shown_and_reset(page: Page, broker: Ringmill) -> None:
    fill(broker, "t", 1, 30)
    run("group", "config", "g", "share.auto.offset.reset=earliest", "-b", broker.address)
    run("consume", "t", "--share-group", "g", "-n", 10, "-b", broker.address)
    visit(page, broker, "groups")
    expect(column(page, "groups", "Lag")).to_have_text("20")
    visit(page, broker, "groups/g")
    for label, expected in {"Protocol": "share", "Lag": "20", "In flight": "0"}.items():
        expect(figure(page, label)).to_have_text(expected)
    expect(column(page, "partitions", "Redeliveries")).to_have_text("0")
    press(page, "Preview reset")
    answer(page, "Reset the offsets of group g", "Reset offsets")
    expect(figure(page, "Lag")).to_have_text("30")
