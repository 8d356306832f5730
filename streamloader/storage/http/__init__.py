"""Ranges and streams over HTTP, for S3 too."""
