"""Real Linux hosts around a real weir, in network namespaces that have no route out.

    with Lab() as lab:
        site = Site(lab, device="tap")
        nginx(site.server)
        weir = site.weir(web=site.service(4, 80))
        assert curl(site.client, VIP[4]) == b"server1\\n"

`lab.replay` runs packets through `weir replay` instead, and needs no root.
"""

from .daemon import Weir
from .namespace import Namespace, Process
from .network import Host, Lab, Network
from .site import VIP, Office, Site
from .support import FAMILIES, Json, endpoint, exit_on_signals, payload, program, wait_for
from .traffic import Capture, TcpServer, UdpServer, ab, curl, nginx

__all__ = [
    "FAMILIES", "VIP", "Capture", "Host", "Json", "Lab", "Namespace", "Network", "Office",
    "Process", "Site", "TcpServer", "UdpServer", "Weir", "ab", "curl", "endpoint",
    "exit_on_signals", "nginx", "payload", "program", "wait_for",
]
