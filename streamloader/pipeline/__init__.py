"""The running parts: fetch, shuffle window, batches, delivery."""
