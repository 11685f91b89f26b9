"""Reading the methods' params without the seconds that importing torch takes.

A method's file holds its params beside its layers. To define a layer's class, and never build it,
any empty class will do in place of torch's.
"""

import os
import sys
from collections.abc import Callable
from types import ModuleType


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


def run(main: Callable[[], None], module: str) -> None:
    """Run `main`, of the program `module`, with stand-ins for torch and `torch.nn`.

    A file that computes with torch while it is imported fails on them. So after any failure the
    program starts again with the real torch, and only what fails then is reported.
    """
    if "torch" in sys.modules:
        return main()
    for name in ("torch", "torch.nn", "torch.nn.functional"):
        sys.modules[name] = _StandIn(name)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
    try:
        main()
    except Exception:
        again = "import runpy, sys; sys.argv[0] = '-m'; import stages, torch; "
        again += f"runpy.run_module({module!r}, run_name='__main__')"
        os.execv(sys.executable, [sys.executable, "-c", again])
