"""Diagnostics and configs in each output format. Users' text is escaped for whatever will read it."""
