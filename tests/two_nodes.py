"""A two-node Ray cluster on loopback. It prints its address, and runs until stdin is closed.

Each line on stdin kills the second node without a graceful shutdown, and starts a replacement.
"""

import sys

from outrider.distributed.ray_cluster import restrict_to_loopback

if __name__ == "__main__":
    with restrict_to_loopback():
        from ray.cluster_utils import Cluster

        # Ray would otherwise take about half a minute to declare a node dead.
        health_checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1_000}
        cluster = Cluster()
        cluster.add_node(include_dashboard=False, _system_config=health_checks)
        worker_node = cluster.add_node()
        print(cluster.address, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(worker_node, allow_graceful=False)
            worker_node = cluster.add_node()
            print("replaced", flush=True)
        cluster.shutdown()
