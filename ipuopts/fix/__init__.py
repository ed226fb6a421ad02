"""`check --fix`: turn a finding's fix into an edit of the user's file.

No edit is trusted. Each is made on a copy in memory, the copy is read and checked like any file, and the edit is kept
only if the finding is gone and no other config has suffered.
"""
