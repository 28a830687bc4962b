"""Decides where `fetch_url` may connect. Nothing here touches the network."""

import contextlib
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import listing, one_line

# Outside this block lie NAT64 and the other IPv6 forms that wrap an IPv4 address.
_GLOBAL_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# 6to4, and ranges that some Python releases wrongly count as global.
_NOT_GLOBAL = [ip_network(n) for n in ("2002::/16", "3fff::/20", "192.0.0.0/24", "192.88.99.0/24")]


def is_public(address: str) -> bool:
    parsed = _as_address(address)
    if isinstance(parsed, IPv6Address):
        # On an IPv6-only network, this is how every IPv4 site is reached.
        if parsed in _NAT64:
            parsed = IPv4Address(parsed.packed[-4:])
        elif parsed not in _GLOBAL_IPV6:
            return False
    if parsed is None or any(parsed in network for network in _NOT_GLOBAL):
        return False
    return parsed.is_global and not parsed.is_multicast


def check_url(url: URL, allow_hosts: Sequence[str] | None) -> None:
    """Refuses what can be refused before the host's name is looked up."""
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ToolError("Only http and https can be fetched. Call again with https://host/path.")
    if allow_hosts is not None and not any(_covers(entry, url) for entry in allow_hosts):
        raise ToolError(
            f"The host '{one_line(url.host_port_subcomponent, 80)}' is not allowed. "
            f"The allowed hosts are: {listing(allow_hosts)}."
        )
    if _as_address(_host(url)):
        check_address(_host(url), url, allow_hosts)


def check_address(address: str, url: URL, allow_hosts: Sequence[str] | None) -> None:
    """`address` is the one about to be connected to for `url`."""
    named = any("*" not in entry and _covers(entry, url) for entry in allow_hosts or ())
    if not named and not is_public(address):
        raise ToolError(
            f"The host '{one_line(url.host, 80)}' is not allowed: its address is private or local, "
            "and allow_hosts does not name it. Call again with a public URL."
        )


def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    with contextlib.suppress(ValueError):
        return ip_address(host)
    # The system also reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
    with contextlib.suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def _host(url: URL) -> str:
    return (url.raw_host or "").lower().removesuffix(".")


def _covers(entry: str, url: URL) -> bool:
    is_wildcard = entry.startswith("*.")
    entry = entry.removeprefix("*.")
    is_bare_ipv6 = isinstance(_as_address(entry), IPv6Address)
    try:
        allowed = URL(f"//[{entry}]" if is_bare_ipv6 else f"//{entry}")
    except ValueError:
        return False
    if allowed.explicit_port not in (None, url.port):
        return False
    if is_wildcard:
        return _host(url).endswith(f".{_host(allowed)}")
    return _host(url) == _host(allowed)
