"""Indexes of shards: scanned, stored with the data, DALI's and cached."""
