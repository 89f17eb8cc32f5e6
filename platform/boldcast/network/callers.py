"""Who is calling a server: the user at the other end of a connection within this machine, or a holder of the token."""

import hashlib
import hmac
import ipaddress
import os
import socket
import struct
import sys
from contextlib import suppress

import psutil

Endpoint = tuple[str, int]  # an address and a port

# From Linux's sock_diag(7). Its exact look-up takes microseconds, where reading /proc/net/tcp walks every socket.
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST = 4, 20, 1
HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence, sender
REQUEST = struct.Struct("=BBxxI36sI8s")  # family, protocol, states, ports and addresses, interface, cookie
REPLY = struct.Struct("=4x4s56xII")  # ports, uid, inode
ANY_STATE, NO_COOKIE = 2**32 - 1, b"\xff" * 8


def read_token() -> str | None:
    """Return the secret in `BOLDCAST_TOKEN`, or None if it is unset or blank."""
    return os.environ.get("BOLDCAST_TOKEN", "").strip() or None


def digest(token: str) -> str:
    """Return a hash that stands in for a token where others could see it, as in the arguments of a Ray actor."""
    return hashlib.sha256(token.encode()).hexdigest()


def is_token(given: str, token_digest: str) -> bool:
    """Return whether `given` is the token with this digest. The comparison takes constant time."""
    return hmac.compare_digest(digest(given.strip()), token_digest)


def is_from_user(uid: int, client: Endpoint, server: Endpoint) -> bool:
    """Return whether the client's socket is open on this machine and is that user's. Doubt counts as no."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may lack sock_diag
            return _owner_by_kernel(client, server) == uid
    return _is_held_by_process_of(uid, client, server)


def _owner_by_kernel(client: Endpoint, server: Endpoint) -> int | None:
    addresses = [_address(host) for host, _ in (client, server)]
    ports = struct.pack("!HH", client[1], server[1])
    ends = ports + b"".join(address.packed.ljust(16, b"\0") for address in addresses)
    family = socket.AF_INET if addresses[0].version == 4 else socket.AF_INET6
    request = REQUEST.pack(family, socket.IPPROTO_TCP, ANY_STATE, ends, 0, NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(HEADER.pack(HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0) + request)
        reply = kernel.recv(4096)
    if HEADER.unpack_from(reply)[1] != SOCK_DIAG_BY_FAMILY:
        raise OSError("the kernel knows no such socket, or cannot look one up")
    found, uid, inode = REPLY.unpack_from(reply, HEADER.size)
    # A socket that was closed has no inode and may seem to be root's. Without a connection, a listener is reported.
    return uid if inode and found == ports else None


def _is_held_by_process_of(uid: int, client: Endpoint, server: Endpoint) -> bool:
    """Slower, but any system shows users the connections of their own processes."""
    wanted = [(_address(host), port) for host, port in (client, server)]
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            for link in process.net_connections("tcp") if process.uids().effective == uid else []:
                if link.raddr and [(_address(host), port) for host, port in (link.laddr, link.raddr)] == wanted:
                    return True
    return False


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """An IPv6 socket can reach an IPv4 address, which it writes as ::ffff:127.0.0.1."""
    address = ipaddress.ip_address(host)
    return (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address
