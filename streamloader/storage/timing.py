"""The waits and intervals of storage. They are no setting: only tests give other values."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Times in seconds, which `Stores` hands to all of its parts."""

    first_delay: float = 0.1  # before a retry. It doubles with each further failure
    longest_delay: float = 10.0
    warn_after: float = 3.0  # of one request's failures
    least_hedge_after: float = 1.0  # before a slow range is asked for a second time
    measure_for: float = 0.5  # each number of connections that is tried
    keep_idle_for: float = 15.0  # one of obstore's connections. S3 hangs up after about 20
    disable_obstore_for: float = 5.0  # between single tries, once it keeps failing
    # Credentials that expire are renewed at least ten minutes before they do, and a signature
    # lasts as long as they do, or 15 minutes.
    resign_after: float = 300.0
    recount_cache_after: float = 60.0
