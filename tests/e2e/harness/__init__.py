"""What the end-to-end tests stand on. A test asks for a `lab`, which owns all that the test starts:

    def test_a_page_comes_through(lab):
        origin = lab.origin()
        site = lab.run(origin, listener={"idle_timeout": "5s"})
        with site.connect() as client:
            assert client.get("/bytes/100").body == pattern(100)
        assert origin.requests[0].header("x-forwarded-proto") == "https"

| Module    | Subject                                                                  |
|-----------|--------------------------------------------------------------------------|
| lab       | starts everything below, stops it, and judges how it ended               |
| site      | config files, and what `cssl run` and a cluster have in common           |
| instance  | `cssl run`                                                               |
| cluster   | agents started one by one, over TCP                                      |
| network   | hosts in network namespaces, with delay, loss and partitions in between  |
| origin    | an HTTP/1.1 backend that records requests; `pattern` for bodies          |
| servers   | a scriptable TCP server, and nginx                                       |
| dns       | a name server whose answers a test can change                            |
| clients   | TLS clients: a blocking one, and one that controls each byte on the wire |
| messages  | a small HTTP/1.1 reader                                                  |
| tools     | the programs under test, curl, s_client and wrk                          |
| pki       | certificates and CRLs                                                    |
| process   | one child process, its log and its notifications                         |
| ports     | free ports                                                               |
| wait      | `wait_until`                                                             |

CSSL_BUILD names the build folder; the default is build/.
"""

from .clients import Cut, ManualClient, TlsClient, client_context, split_records
from .cluster import Agent, Cluster
from .instance import Instance
from .lab import Lab
from .messages import Message, Stream, format_head, format_request
from .network import Shape
from .origin import Origin, pattern, pattern_blocks, pattern_hash
from .pki import Authority, Identity, Pki, shared_pki
from .ports import free_port
from .process import REAL_SEGV, Process, is_alive, keeper_of, kill_with_keeper, name_of
from .servers import Nginx, Peer, RawServer
from .site import Metrics, Site, render_config
from .tools import BUILD, SANITIZED, cssl, curl, program, run, s_client, tool, wrk
from .wait import TIMEOUT, wait_until
