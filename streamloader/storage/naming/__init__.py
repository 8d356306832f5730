"""The parts of a name: braces, globs, variables, and what is hidden or must not be shown."""
