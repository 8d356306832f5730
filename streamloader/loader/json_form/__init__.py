"""A loader's arguments as JSON. docs/pipelines.md describes the format."""
