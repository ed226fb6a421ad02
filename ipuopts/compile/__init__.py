"""Compile for an offline target, explain what went wrong, and search for settings that fit.

In the command's process, which imports no torch:

    tasks -> runner -> child -> formats     what to compile, a few at a time, each in a process, and the report
    diagnosis -> failures -> refusals       from a log, or an exception's text, to an outcome and its rule
    trials -> search -> levers, proportion  the search's compiles, its choice of the next, and the ranking

In a compile's own process, `worker` runs a model function and `script` a script, both through `attempt`.
"""
