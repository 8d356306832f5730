"""Parsers and writers. They take and give bytes, and do no I/O."""
