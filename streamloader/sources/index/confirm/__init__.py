"""Holds indexes against the headers in their tars, as samples are read."""
