"""This package reads history from Prometheus, or from a metrics backend with the same API.

A scan takes these steps, with the options that `settings` parses:

1. Connect. `discovery` finds Services that look like a backend, and checks that one is this
   cluster's. `connection` opens a route to it, `sigv4` signs requests for AWS, and `sign_in` gets
   tokens from Google and Azure.
2. Learn the names. `detection` finds which of the `schemes` the backend has, and their labels, and
   `naming` describes the result. From then on `translation` makes every scheme look like cAdvisor,
   and `cluster_receiver` can stand in for kube-state-metrics.
3. Keep other clusters out. `cluster_filter` compares series with the `live_pods`, by the rules in
   `matching` and with the requests in `cluster_queries`.
4. Read each namespace. `source` calls `kube_state` for owners and OOM kills, `incidents` for other
   trouble, `usage` for CPU and memory, and `memory` for page cache.

The last three steps ask through `client`, under the limits in `retries` and with the types in
`series`. It uses `remote_read` (decoded by `chunks`) or the query API (`replies`, `json_samples`).
It keeps to the limits of a `managed` service, and restores the `letter_case` that Azure loses.
"""
