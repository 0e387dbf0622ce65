import re
import stat

import httpx
import pytest

from auricle.serve.hours import get_local_now


@pytest.fixture
def anonymous(server):
    with httpx.Client(base_url=server.url, trust_env=False, verify=False) as client:
        yield client


def test_every_route_needs_token(server, anonymous):
    server.add_event("hall", "Dog", get_local_now(), clip=True)
    paths = server.get_json("/openapi.json")["paths"]
    routes = [(method, re.sub(r"{.*}", "1", path)) for path, methods in paths.items() for method in methods]
    routes += [("get", path) for path in ("/", "/static/main.js", "/openapi.json", "/login", "/login?token=x")]
    assert ("get", "/api/events/1/clip") in routes and server.url.startswith("http://127.0.0.1:")
    for headers in {}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}:
        assert {anonymous.request(*route, headers=headers).status_code for route in routes} == {401}


def test_login_sets_cookie_that_works_only_from_own_origin(server, anonymous):
    reply = anonymous.get(server.login_url)
    cookie = reply.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite" in cookie and server.token not in cookie
    assert (
        "default-src 'self'"
        in anonymous.get(reply.headers["location"]).raise_for_status().headers["content-security-policy"]
    )
    for origin, status in (None, 403), ("null", 403), ("http://127.0.0.1:1", 403), (server.url, 200):
        reply = anonymous.put("/api/clips", json={"enabled": True}, headers={"Origin": origin} if origin else {})
        assert (reply.status_code, server.get_json("/api/status")["clips_enabled"]) == (status, status == 200)


def test_bad_requests_get_one_sentence_without_secrets(server):
    url = "ftp://user:hunter2@camera"
    for method, path, body, status in [
        ("POST", "/api/sources", {"source": url}, 422),
        ("POST", "/api/sources", {"name": "hall", "source": url}, 400),
        ("POST", "/api/sources", {"name": "hall", "source": "-"}, 400),
        ("POST", "/api/sources", {"name": "hall", "source": "x" * 20_000}, 413),
        ("PUT", "/api/threshold", {"label": "Dog", "threshold": 2}, 422),
        ("PUT", "/api/threshold", {"label": "Dgo", "threshold": 0.5}, 400),
        ("POST", "/api/model/undo", None, 400),
        ("GET", "/api/events?limit=1001", None, 422),
        ("GET", "/api/events?cursor=1 OR 1", None, 422),
        ("GET", "/api/events?start=yesterday", None, 400),
        ("GET", f"/api/events/{2**70}", None, 422),
        ("GET", "/api/events/1", None, 404),
        ("GET", "/api/timeline", None, 400),
        ("GET", "/api/totals?by_label=true", None, 400),
    ]:
        reply = server.client.request(method, path, json=body)
        assert (path, reply.status_code) == (path, status)
        assert isinstance(reply.json()["detail"], str) and "hunter2" not in reply.text


def test_data_is_private_and_token_persists(open_server, tmp_path, monkeypatch):
    with open_server() as server:
        server.add_event("hall", "Dog", get_local_now(), clip=True)
        assert not [path for path in (tmp_path / "data").rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077]
        token = server.token
    with open_server() as server:
        assert server.token == token
    monkeypatch.setenv("AURICLE_TOKEN", "from the environment")
    with open_server() as server:
        assert server.token == "from the environment" and server.get_json("/healthz")["status"] == "ok"


def test_metrics_escape_source_names(open_server, tmp_path):
    with open_server(sources={'a"b\\': tmp_path / "absent"}) as server:
        assert 'auricle_source_online{source="a\\"b\\\\"} 0.0\n' in server.client.get("/metrics").text
