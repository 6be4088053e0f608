"""This guard decides which addresses a stranger's URL may lead to."""

import ipaddress
import socket

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_ISATAP = (0x00005EFE, 0x02005EFE)  # the 32 bits before a tunnelled IPv4 address
# Not on the internet, although some versions of `ipaddress` call them global.
_INTERNAL = [
    ipaddress.ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's agent on the host
        "192.0.0.0/24",  # for protocols; Oracle Cloud has metadata at 192.0.0.192
        "192.88.99.0/24",  # 6to4 relays
        "2001::/23",  # for protocols
        "3fff::/20",  # for documentation
    )
]


def is_public(address: str) -> bool:
    """Return False for loopback, private, link-local, shared, reserved and clouds' internal
    addresses, also when an IPv6 address wraps one."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        wrapped = ip.ipv4_mapped or ip.sixtofour or (ip.teredo and ip.teredo[1])
        if ip in _NAT64:
            wrapped = _last_32_bits(ip)
        if wrapped:
            return is_public(str(wrapped))
        tunnelled = (int(ip) >> 32) & 0xFFFFFFFF in _ISATAP
        if ip.is_site_local or (tunnelled and not is_public(str(_last_32_bits(ip)))):
            return False
    if any(ip in network for network in _INTERNAL):
        return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


def _last_32_bits(ip: ipaddress.IPv6Address) -> ipaddress.IPv4Address:
    return ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)


class PrivateAddress(OSError):
    def __init__(self) -> None:
        super().__init__("a loopback, private or link-local address")


def public_socket(found: tuple) -> socket.socket:
    """Make a socket for one result of `getaddrinfo`. The check stands here, at the last step
    before connecting, so that no redirect, spelling or second DNS answer gets around it."""
    family, kind, protocol, _, (address, *_) = found
    try:
        allowed = is_public(address)
    except ValueError:  # such as 0x7f.1, which the system would read as a number
        allowed = False
    if not allowed:
        raise PrivateAddress
    return socket.socket(family, kind, protocol)
