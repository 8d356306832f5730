"""Which sample comes when, as pure arithmetic.

Saved states rest on every result here, so none may change between releases.
"""
