"""A watch tells this machine's failure from dead links, contacting none but the list's hosts."""

import os
import socket
import ssl

from raydata.core.errors import OutageError, opt

Address = tuple[str, int]
_WITNESSES = 4
_STREAK = 64
_MANY_HOSTS = 8
_MANY_LINKS = 32
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a certificate that we trust, but of another host
_HINT = f"({opt('ignore_outage')} records the links as failed instead)"


class OutageWatch:
    """Hosts that answered before are witnesses. When requests fail and no witness can be reached
    either, this machine has lost its network. With no witness yet, the errors must say so,
    about `least_hosts` hosts or many links: a shard's only link may just be dead."""

    def __init__(self, timeout: float, least_hosts: int = 1) -> None:
        self._timeout, self._least_hosts = timeout, least_hosts
        self._unreached: set[Address] = set()
        self._witnesses: dict[Address, None] = {}
        self._streak = 0
        self._local_errors = 0  # failures of the streak that point at this machine
        self._silent: set[Address] = set()
        self._has_trusted = False
        self._untrusted: set[Address] = set()
        self._untrusted_links, self._untrusted_because = 0, ""

    def answered(self, host: Address, over_tls: bool) -> None:
        if self._streak or self._local_errors or self._silent:
            self._streak, self._local_errors, self._silent = 0, 0, set()
        self._has_trusted |= over_tls
        self._witnesses.pop(host, None)
        self._witnesses[host] = None
        if len(self._witnesses) > _WITNESSES:
            del self._witnesses[next(iter(self._witnesses))]

    def unanswered(
        self, host: Address, local_error: bool, silent: bool, sure: bool = False
    ) -> None:
        if sure:
            self._least_hosts = 1
        if len(self._unreached) < self._least_hosts:
            self._unreached.add(host)
        self._streak += 1
        self._local_errors += local_error
        if silent and len(self._silent) < _STREAK:
            self._silent.add(host)

    def rejected_certificate(self, host: Address, error: Exception) -> None:
        if not self._has_trusted and getattr(error, "verify_code", None) not in _WRONG_NAME:
            self._untrusted.add(host)
            self._untrusted_links += 1
            self._untrusted_because = getattr(error, "verify_message", str(error))

    def check(self, final: bool) -> None:
        """Raise in an outage. It is called after each failure, and with `final` at the end."""
        if final and self._trusts_nobody():
            raise OutageError(
                f"This machine accepts no host's certificate ({self._untrusted_because}): check "
                f"its clock, and install or set SSL_CERT_FILE to the right authorities {_HINT}."
            )
        if self._streak < (1 if final else _STREAK):
            return
        witnesses = list(self._witnesses.copy())
        ours = 2 * self._local_errors > self._streak or len(self._silent) >= _MANY_HOSTS
        enough = len(self._unreached) >= self._least_hosts or self._streak >= _MANY_LINKS
        if any(map(self._reachable, reversed(witnesses))):
            self._streak = 0
        elif witnesses or (final and ours and enough):
            raise OutageError(
                f"No host answers, so this machine's network or DNS seems to be down {_HINT}."
            )

    def _trusts_nobody(self) -> bool:
        if self._has_trusted or not self._untrusted:
            return False
        whole_list = self._untrusted_links >= _MANY_LINKS and not self._witnesses
        return whole_list or len(self._untrusted) >= _MANY_HOSTS or not _has_authorities()

    def _reachable(self, host: Address) -> bool:
        try:
            socket.create_connection(host, self._timeout).close()
        except OSError:
            return False
        return True


def _has_authorities() -> bool:
    folder = ssl.get_default_verify_paths().capath  # its certificates are loaded only on demand
    loaded = ssl.create_default_context().cert_store_stats()["x509"]
    return bool(loaded or (folder and os.listdir(folder)))
