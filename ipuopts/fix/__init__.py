"""`check --fix`: write the fixes of findings into the user's files.

No edit is trusted. Each is made on a copy in memory (`workspace`), which is read like any file. It is kept only if
`rules/verify.py` finds that it mends, and no other config has suffered (`repairs`).
"""
