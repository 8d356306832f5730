"""Text that people type or save from a spreadsheet: its encoding, tables, and label lists."""
