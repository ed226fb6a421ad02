"""Run the user's code in a process of its own, so that no crash, hang or Ctrl-C leaves anything behind.

    process = Supervised.start(work, arguments)  # calls work(send, *arguments) in a new interpreter
    for event in process.events():               # what work has passed to send(), as dicts
        ...
    process.stop()                               # ends it, and every process that it has started

A guard process stands between the two, and also cleans up if the command itself is killed. It can confine the worker
(`confinement`). `command` reads which script the user names, and `main` runs that as Python would.
"""
