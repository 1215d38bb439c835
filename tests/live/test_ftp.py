"""Passive FTP under FULLNAT, between curl and vsftpd, which compares its clients' addresses."""

import signal
from ftplib import FTP

from lab import FAMILIES, endpoint, wait_for
from lab.pair import Pair
from lab.support import PATIENCE, payload

VSFTPD_CONF = """
listen=YES
run_as_launching_user=YES
seccomp_sandbox=NO
isolate=NO
isolate_network=NO
anon_root={root}
pasv_address={vip}
pasv_min_port=50000
pasv_max_port=50999
"""
FILE = payload(100_000, 1)


def vsftpd(host, vip):
    root = host.directory / "ftp"
    root.mkdir()
    (root / "file").write_bytes(FILE)
    (root / "vsftpd.conf").write_text(VSFTPD_CONF.format(root=root, vip=vip))
    host.spawn("vsftpd", root / "vsftpd.conf")
    host.wait_for_listener(21)


def download(client, address, *options):
    done = client.attempt("curl", "-q", "-fsSg", "--noproxy", "*", "--max-time", PATIENCE,
                          *options, f"ftp://{endpoint(address, 21)}/file")
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_passive_transfers_work_from_a_pool_of_several_addresses_and_after_a_failover(lab):
    pair = Pair(lab)
    for server in pair.servers:
        vsftpd(server, pair.vip[4])
    pair.config = {
        "pools": {"local": {"addresses": ["10.0.0.100-10.0.0.107"]}},
        "services": {"ftp": {
            "listen": [endpoint(pair.vip[family], ports)
                       for family in FAMILIES for ports in (21, "50000-50999")],
            "pool": "local", "scheduler": "round-robin", "persistence": "10m", "health": "tcp",
            "backends": [server.ip[4] for server in pair.servers]}}}
    pair.start("a")
    pair.expect(a="master")
    pair.start("b")
    pair.settle()
    for _ in range(4):
        assert download(pair.client, pair.vip[4], "--disable-epsv", "--no-ftp-skip-pasv-ip") == FILE
        for family in FAMILIES:
            assert download(pair.client, pair.vip[family]) == FILE

    with pair.client.entered():
        session = FTP(pair.vip[4], timeout=PATIENCE)
    session.login()
    control = endpoint(*session.sock.getsockname())
    wait_for(lambda: any(flow["original"]["src"] == control and flow["state"] == "established"
                         for flow in pair.weirs["b"].flows()), "the copy")
    pair.stop("a", signal.SIGKILL)
    pair.expect(b="master")
    pieces = []
    with session, pair.client.entered():
        session.retrbinary("RETR file", pieces.append)
    assert b"".join(pieces) == FILE
