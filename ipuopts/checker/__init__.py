"""The rules, and how they are run on a config to give diagnostics."""
