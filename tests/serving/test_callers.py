"""Without a token, `boldcast serve` and `boldcast ui` answer only the user who started them."""

import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

from boldcast.network import callers
from registered import open_client, register
from served import running_server
from studies import planted_study

NOBODY = 65534
needs_second_user = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("curl"), reason="only root can run curl as another user"
)


def status(url, *options, user=None):
    command = [shutil.which("curl"), "--silent", "--output", os.devnull, "--write-out", "%{http_code}", *options, url]
    return int(subprocess.run(command, user=user, env={}, cwd="/", capture_output=True, timeout=120).stdout)


@contextmanager
def listening(host):
    try:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with listener:
        yield listener


@pytest.fixture(params=["linux", "darwin"])
def is_from_user(request, monkeypatch):
    """By each of the two ways to find a socket's owner."""
    monkeypatch.setattr(callers, "sys", type("System", (), {"platform": request.param}))
    return callers.is_from_user


@pytest.mark.parametrize(("host", "called"), [("127.0.0.1",) * 2, ("::1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1")])
def test_a_connection_is_its_users_while_it_is_open(is_from_user, host, called):
    with listening(host) as listener, socket.create_connection((called, listener.getsockname()[1])) as client:
        accepted, _ = listener.accept()
        with accepted:
            ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
            assert is_from_user(os.geteuid(), *ends) and not is_from_user(os.geteuid() + 1, *ends)
            assert not is_from_user(os.geteuid(), ends[1], (host, 1))  # a listener is no caller
            client.shutdown(socket.SHUT_WR)
            assert is_from_user(os.geteuid(), *ends)
            client.close()
            assert not is_from_user(os.geteuid(), *ends) and not is_from_user(0, *ends)


@needs_second_user
def test_another_users_connection_is_theirs(is_from_user):
    with listening("127.0.0.1") as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        caller = threading.Thread(target=status, args=[url], kwargs={"user": NOBODY})
        caller.start()
        with listener.accept()[0] as accepted:
            assert not is_from_user(0, accepted.getpeername(), accepted.getsockname())
        caller.join()


@pytest.mark.slow
@needs_second_user
@pytest.mark.parametrize(("token", "refused"), [("", 403), ("a-token", 401)])
def test_the_pages_refuse_another_user_who_has_no_token(cli, token, refused):
    command = cli("ui", "--port", 0, wait=False, env={"BOLDCAST_TOKEN": token})
    try:
        url = re.search(r"http://\S+", command.stdout.readline())[0]
        create = [f"{url}/api/2.0/mlflow/registered-models/create", "-H", "Content-Type: application/json", "-d"]
        assert status(url) == status(*create, '{"name": "mine"}') == 200
        assert status(url, user=NOBODY) == status(*create, '{"name": "theirs"}', user=NOBODY) == refused
        assert status(url, "--user", "anyone:", user=NOBODY) == refused
        for login in (["--user", "anyone:a-token"], ["-H", "Authorization: Bearer a-token"]):
            assert status(url, *login, user=NOBODY) == (200 if token else 403)
    finally:
        command.kill()
        command.communicate()
    assert [model.name for model in open_client().search_registered_models()] == ["mine"]


@pytest.mark.slow
@needs_second_user
def test_the_server_refuses_another_user_whatever_their_headers_say(home, tmp_path):
    register(planted_study(tmp_path))
    body = ["-H", "Content-Type: application/json", "-d", '{"features": {"a": [[1,2,3,4,5,6]]}, "allow_missing": true}']
    with running_server(home) as server:
        encode = f"{server.url}/v1/models/planted-linear-01/encode"
        assert status(encode, *body) == status(encode.replace("127.0.0.1", "localhost"), *body) == 200
        assert status(encode, *body, user=NOBODY) == 403
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as owners:
            forwarded = ["-H", f"X-Forwarded-For: 127.0.0.1:{owners.getsockname()[1]}"]
            for path in ("/v1/models", "/metrics"):
                assert status(server.url + path) == 200
                assert (
                    status(server.url + path, user=NOBODY) == status(server.url + path, *forwarded, user=NOBODY) == 403
                )
        assert status(f"{server.url}/health", user=NOBODY) == 200
