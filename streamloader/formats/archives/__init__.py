"""Tar archives: their compression, their members, and how those group into samples."""
