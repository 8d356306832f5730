"""The public handle on a pipeline, and its JSON form."""
