"""The console with logins, and behind a proxy."""

import http.client
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Error, Page, expect

from conftest import Brokers
from console.support import PASSWORD, administer, column, field, fill, press, screenshot
from harness.brokers.ringmill import Ringmill
from harness.wait import TIMEOUT_S


def test_a_user_sees_and_does_what_its_acls_allow(
    browser: Browser, page: Page, brokers: Brokers, tmp_path: Path
) -> None:
    (tmp_path / "password").write_text(PASSWORD)
    broker = brokers.start(
        "--auth=sasl", "--admin-user=admin", "--admin-password-file", tmp_path / "password"
    )
    administer(broker, "user set ann", PASSWORD)
    for topic in ["mine", "secret"]:
        administer(broker, f"topic create {topic}")
        administer(broker, f"group seek g --to 0 --topic {topic}")
    administer(broker, "acl add ann read,write --topic mine")
    administer(broker, "acl add ann describe --group g")
    administer(broker, "quota set --for-user ann producer_byte_rate=1000000")

    page.goto(f"http://ann:{PASSWORD}@{broker.http_address}/")
    expect(page.locator("#user")).to_contain_text("ann")
    page.locator("main").get_by_role("link", name="topics").click()
    expect(column(page, "topics", "Topic")).to_have_text(["mine"])
    page.get_by_role("link", name="mine").click()
    page.get_by_text("Produce a record").click()
    field(page, "New value").fill("v")
    press(page, "Produce")
    expect(page.locator(".value")).to_have_text(["v"])
    page.get_by_role("link", name="Settings").click()
    expect(page.locator("main")).to_contain_text("needs describe-configs")
    expect(page.locator("main button")).to_have_count(0)
    expect(page.locator("#trouble")).to_be_hidden()

    page.get_by_label("Sections").get_by_role("link", name="Groups").click()
    expect(column(page, "groups", "Topics")).to_have_text(["mine, and topics hidden from you"])
    page.get_by_role("link", name="g", exact=True).click()
    expect(page.locator("main")).to_contain_text("topics that are hidden from you")
    assert "secret" not in page.content()
    press(page, "Delete group")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator("output .bad")).to_contain_text("ACL")

    press(page, "Log out")
    expect(page.locator("h1")).to_have_text("You are logged out.")
    # A headless browser cannot ask for a login.
    with pytest.raises(Error, match="ERR_INVALID_AUTH_CREDENTIALS"):
        page.goto(f"http://{broker.http_address}/topics")

    with browser.new_page() as other:
        other.goto(f"http://admin:{PASSWORD}@{broker.http_address}/#/access")
        expect(column(other, "users", "User")).to_contain_text(["ann"])
        expect(column(other, "acls", "Name")).to_have_count(3)
        expect(column(other, "quotas", "Limit")).to_have_text(["1,000,000"])
        screenshot(other, "access")


@contextmanager
def proxy(broker: Ringmill) -> Iterator[str]:
    """Serves the broker under /kafka/, and an HTML page while it is down."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                with closing(
                    http.client.HTTPConnection(broker.http_address, timeout=TIMEOUT_S)
                ) as to:
                    to.request(
                        self.command, self.path.removeprefix("/kafka"), body, dict(self.headers)
                    )
                    reply = to.getresponse()
                    status, kind, body = reply.status, reply.headers["Content-Type"], reply.read()
            except (OSError, http.client.HTTPException):
                status, kind, body = (
                    502,
                    "text/html",
                    b"<html><title>Bad Gateway</title><img></html>",
                )
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/kafka/"
        finally:
            server.shutdown()


def test_behind_a_proxy(page: Page, broker: Ringmill) -> None:
    fill(broker, "t", 1, 1)
    asked: list[str] = []
    page.on("request", lambda request: asked.append(request.url))
    with proxy(broker) as url:
        page.goto(f"{url}#/topics/t")
        expect(page.locator(".key")).to_have_text(["k0"])
        broker.kill()
        expect(page.locator("#trouble")).to_contain_text("HTTP 502: Bad Gateway")
    assert all(it.startswith(url) for it in asked)
