"""What outlines keep so that the classes of job failures and of crashes can be told apart. See `outlines`."""

FAULT_FIELDS = (r"'/(?:home/ray|tmp/ray|tmp|dev/shm|data/gcs)(?![.-])",)
FAULT_PHRASES = """
No usable temporary directory|already occupied|is used by other components|is already running at
is not a valid JSON string|Resource quantities must|The configured object store size
The requested object store memory size|Attempting to cap object store memory|After taking into account object store
timed out during startup|killed due to memory pressure|RAY_memory_usage_threshold|RAY_memory_monitor_refresh_ms
out of memory issue|connection error code 2|killed by `ray.kill`|its node has died|its node was terminated
raised in its creation task|LocalRayletDiedError|No available agent|Agent info not found
Failed to connect to Ray at address|already exists|is not a valid path|is not a valid directory
setup_timeout_seconds|Failed to start supervisor actor|failed to detect|Forbidden|Unauthorized|Max retries exceeded
Failed to open RocksDB|RocksDB|Unsupported GCS storage type
"""
