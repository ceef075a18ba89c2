"""Deploy examples/ray-serve.yaml, kill one of its two replicas under load, and count the calls that fail.

Ray's own processes listen on every interface, so this runs only where there is nothing but loopback. With `small`
already downloaded:

    unshare --net --map-root-user sh -c 'ip link set lo up && python benchmarks/ray_failover.py'
"""

import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from langchain_core.documents import Document

from rag_filters.langchain import CrossAttentionDocumentCompressor

CONFIG = Path(__file__).parent.parent / "examples" / "ray-serve.yaml"
TEXTS = ["Otters sleep in shallow water.", "The kiln is fired every Tuesday."]
CALLS, CLIENTS = 200, 8


def main() -> int:
    """Return 1 if any call failed or got a wrong answer."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit(__doc__)
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_OFFLINE": "1"}
    import ray
    from ray import serve
    from ray.serve.scripts import cli

    ray.init(num_cpus=3, include_dashboard=False, namespace="serve", _node_ip_address="127.0.0.1")
    cli(["run", "--non-blocking", str(CONFIG)], standalone_mode=False)
    deadline = time.monotonic() + 300
    while serve.status().applications["rag-filters"].status != "RUNNING":
        if time.monotonic() > deadline:
            sys.exit(f"The application did not start: {serve.status()}")
        time.sleep(1)
    compressor = CrossAttentionDocumentCompressor(base_url="http://127.0.0.1:8000")

    def call() -> bool:
        kept = compressor.compress_documents([Document(text) for text in TEXTS], "When is the kiln fired?")
        return [document.page_content for document in kept] == TEXTS[1:]

    replicas = [name for name in ray.util.list_named_actors() if name.startswith("SERVE_REPLICA")]
    with ThreadPoolExecutor(CLIENTS) as pool:
        futures = [pool.submit(call) for _ in range(CALLS)]
        futures[CALLS // 4].exception()
        ray.kill(ray.get_actor(replicas[0]))
        pending = sum(not future.done() for future in futures)
    failed = sum(future.exception() is not None or not future.result() for future in futures)
    ray.shutdown()
    print(f"Killed one of {len(replicas)} replicas with {pending} calls to go. {failed} of {CALLS} calls failed.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
