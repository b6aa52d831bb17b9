"""Declares the options for the sources of history: the metrics backend, cache and recordings."""

from trimtab.base.options import Option, Options, Repeated, Switch
from trimtab.base.values import DIR, FILE, POSITIVE_DURATION, choice, pair, text, whole_number


class CacheOptions(Options, title="Cache and recordings"):
    cache = Switch("Keep history between runs.", on=True)
    cache_dir = Option(DIR, "Where to keep it. Default: ~/.cache/trimtab.")
    recorded = Switch("Use what `trimtab record` kept, and look for no metrics backend.")
    data_dir = Option(DIR, "Where recordings are. Default: ~/.local/share/trimtab.")


class PrometheusOptions(CacheOptions, title="Metrics backend"):
    prometheus = Option(
        text("ADDRESS"), "A URL, or NAMESPACE/SERVICE:PORT. Default: search for it."
    )
    route = Option(
        choice("auto", "proxy", "port-forward", "direct"),
        "How to reach a Service. `direct` is for use in a pod.",
        "auto",
    )
    prometheus_token = Option(text("TOKEN"), "A bearer token. Safer in TRIMTAB_PROMETHEUS_TOKEN.")
    prometheus_token_file = Option(FILE, "A bearer token, reread for each request.")
    prometheus_username = Option(text("NAME"), "For basic authentication.")
    prometheus_password = Option(text("TEXT"), "Safer in TRIMTAB_PROMETHEUS_PASSWORD.")
    prometheus_header = Repeated(
        pair("'NAME: VALUE'", "'X-Name: value'", ":="), "A header to send."
    )
    tenant = Option(text("ID"), "Sent as X-Scope-OrgID.")
    prometheus_ca = Option(FILE, "The certificate authority to trust.")
    prometheus_cert = Option(FILE, "A client certificate.")
    prometheus_key = Option(FILE, "The client certificate's key.")
    prometheus_insecure = Switch("Do not verify the backend's certificate.")
    sigv4_region = Option(text("REGION"), "Sign requests for Amazon Managed Prometheus.")
    sign_in = Option(
        choice("auto", "google", "azure", "none"),
        "The cloud to get a token from. `auto` does so only for that cloud's own HTTPS hosts.",
        "auto",
    )
    managed_service = Option(
        choice("auto", "google", "azure"),
        "The service behind a proxy, to keep to its limits.",
        "auto",
    )
    cluster_label = Repeated(pair("NAME=VALUE", "cluster=prod"), "Only series with this label.")
    label_name = Repeated(
        pair("ROLE=LABEL", "pod=pod_name"), "The label for namespace, pod or container."
    )
    metric_scheme = Repeated(
        pair("NAME=FIELDS", "acme=cpu=METRIC,cpu-unit=seconds,memory=METRIC,memory-unit=bytes"),
        "The names of another exporter's metrics. See docs/metrics.md.",
        has_fields=True,
    )
    read_method = Option(choice("auto", "remote-read", "query"), "How to fetch samples.", "auto")
    concurrency = Option(whole_number(1, 64), "The most requests at once.", "4")
    gentle = Switch("One small request at a time, with pauses.")
    compress = Switch("Ask for gzip even if the link does not seem slow.")
    prometheus_timeout = Option(POSITIVE_DURATION, "The longest silence to wait through.", "1m")
