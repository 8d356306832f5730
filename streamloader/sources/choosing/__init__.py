"""Chooses some of an indexed dataset's samples by their keys, before any is fetched."""
