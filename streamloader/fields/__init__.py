"""Fields: which member of a sample goes into a column, and how it is decoded."""
