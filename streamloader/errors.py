class DataError(ValueError):
    """The bytes are there, but they are wrong. The message names the shard, and the key or offset."""
