"""The `streamloader` command."""
