"""What one loader has asked of its remote stores."""

from dataclasses import dataclass


@dataclass
class Counters:
    """Totals since the start. Only the event loop writes them."""

    requests: int = 0  # of every kind; starting a pipe: command is one
    bytes_fetched: int = 0
    retries: int = 0
    hedged_requests: int = 0  # second requests for ranges that straggled
    cache_hit_bytes: int = 0
    cache_miss_bytes: int = 0
