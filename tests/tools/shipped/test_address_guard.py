"""The guard as pure functions: nothing here opens a socket."""

import random
from ipaddress import IPv4Address

import pytest
from yarl import URL

from talkpipe_agents import ToolError
from talkpipe_agents.tools.shipped.addresses import check_address, check_url, is_public

PUBLIC = "93.184.216.34"


def allowed(url, allow_hosts=None, address=PUBLIC):
    try:
        check_url(URL(url), allow_hosts)
        check_address(address, URL(url), allow_hosts)
    except ToolError:
        return False
    return True


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "224.0.0.1", "255.255.255.255", "192.0.0.100", "::", "::1", "fe80::1%lo"),
        *("fc00::1", "fec0::1", "ff0e::1", "::127.0.0.1", "64:ff9b:1::1", "2001::1", "nonsense"),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", [PUBLIC, "2606:2800:220:1::1", f"64:ff9b::{PUBLIC}"])
def test_addresses_that_are_public(address):
    assert is_public(address)


def test_no_spelling_of_a_private_address_passes():
    rng = random.Random(4)
    for _ in range(200):
        prefix = rng.choice([(127, 3), (10, 200), (192, 168), (169, 254), (172, 20)])
        a, b, c, d = octets = bytes([*prefix, rng.randrange(256), rng.randrange(256)])
        address = IPv4Address(octets)
        for host in [
            *(address, f"{address}.", int(address), hex(int(address)), f"0{a:o}.{b}.{c}.{d}"),
            *(f"{a}.{b}.{c * 256 + d}", f"[::ffff:{address}]", f"[64:ff9b::{address}]"),
            *(f"[2002:{octets.hex(':', 2)}::1]", f"example.com@{address}"),
        ]:
            assert not allowed(f"http://{host}/"), host


@pytest.mark.parametrize(
    ("url", "entry", "expected"),
    [
        ("https://example.com/", "Example.COM", True),
        ("https://example.com.:8443/", "example.com", True),
        ("https://example.com/", "example.com:443", True),
        ("http://example.com/", "example.com:443", False),
        ("https://api.example.com/", "example.com", False),
        ("https://a.b.example.com/", "*.example.com", True),
        ("https://example.com/", "*.example.com", False),
        ("https://badexample.com/", "*.example.com", False),
        ("https://example.com.other.test/", "example.com", False),
        ("https://example.com@other.test/", "example.com", False),
        ("https://bücher.example/", "xn--bcher-kva.example", True),
        ("http://[::1]:81/", "::1", True),
        ("http://[::1]:81/", "[::1]:82", False),
        ("ftp://example.com/", "example.com", False),
    ],
)
def test_allow_hosts_is_the_whole_list(url, entry, expected):
    assert allowed(url, [entry]) is expected


def test_an_empty_list_allows_nothing():
    assert allowed("https://example.com/", None)
    assert not allowed("https://example.com/", [])


def test_only_an_exact_entry_opens_a_private_address():
    url = "http://wiki.example.com/"
    assert allowed(url, ["wiki.example.com"], "10.0.0.5")
    assert not allowed(url, ["*.example.com"], "10.0.0.5")
    assert not allowed(url, None, "10.0.0.5")
