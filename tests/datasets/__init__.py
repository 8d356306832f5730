"""Datasets other than shards, their fields, and the promises that all datasets keep."""
