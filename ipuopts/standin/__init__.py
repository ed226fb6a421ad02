"""Run an unchanged PopTorch script with no SDK, and check each compile that it reaches.

    ipuopts trace train.py --config pod16

The command (`watching`) starts the script in a process of its own (`script`). There, `import poptorch` finds the
package of that name in `packages/` (`importing`), whose executors trace the model where PopTorch would compile it. They
tell the `Session`, which sends the result to the command and decides when the script has run far enough.

Under `ipuopts run` and `use_stand_in` there is no command, and the same executors check each compile in the same way.
Only their executable differs: that of `computing` gives real numbers, where that of `executables` gives zeros.

`packages/` and `fallbacks/` are no part of this package's namespace: they are on the path of such a script only.
"""
