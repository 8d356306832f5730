"""Located samples to fetched ones: coalesced reads, buffers, read-ahead and the shuffle window."""
