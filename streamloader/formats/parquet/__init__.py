"""Parquet's footers, schemas and pages of byte arrays. pyarrow decodes all other pages."""
