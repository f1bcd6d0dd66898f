"""The history server's collector, a sidecar that copies Ray's logs and events to object storage."""

NAME = "ray-history-collector"
FIELD = "historyServerOptions.collectorOptions"
EVENTS_PORT = 8084
RESERVED_VARIABLES = (
    *("POD_IP", "FQ_RAY_IP", "RAY_CLUSTER_NAME", "RAY_CLUSTER_NAMESPACE"),
    *("RAY_ROLE", "OWNER_KIND", "OWNER_NAME", "EVENTS_PORT"),
)
