class DataError(ValueError):
    """The bytes are there, but wrong. The message names the shard, and the key or offset."""


class Damage(DataError):
    """A fault of a shard as a whole, which takes up no sample's slot."""
