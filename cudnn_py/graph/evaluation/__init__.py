"""Computing a graph with NumPy: for `Graph.evaluate`, and as the reference for the check in `Graph.build`."""
