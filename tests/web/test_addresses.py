"""The guard tells public addresses from all others."""

from raydata.web import addresses


def test_the_guard_as_a_pure_function():
    refused = "10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: "
    refused += "fe80::1%eth0 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1"
    refused += " 168.63.129.16 192.0.0.192 ::ffff:168.63.129.16 64:ff9b::c000:c0 100.100.100.200"
    refused += " 192.88.99.1 fd00:ec2::254 64:ff9b:1::1 3fff::1 2606:4700::5efe:10.0.0.1"
    assert [address for address in refused.split() if addresses.is_public(address)] == []
    assert all(map(addresses.is_public, ["8.8.8.8", "2606:4700::1", "64:ff9b::808:808"]))
