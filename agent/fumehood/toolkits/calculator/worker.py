"""The calculator's process: an expression on stdin, a value or an error on stdout, both as JSON."""

import faulthandler
import json
import os
import signal
import sys
import warnings

from .limits import MAX_MEMORY, MAX_RESULT_CHARS, MAX_SECONDS, CalculationError

_PR_SET_PDEATHSIG = 1


def confine(host: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # This timer needs no GIL, so on any system it ends an orphan that is deep in one long multiplication.
    faulthandler.dump_traceback_later(MAX_SECONDS + 1, exit=True)
    if sys.platform == "linux":
        import ctypes
        import resource

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != host:
            sys.exit("its host is gone")
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        limit = MAX_MEMORY if hard == resource.RLIM_INFINITY else min(MAX_MEMORY, hard)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def main() -> None:
    confine(host=int(sys.argv[1]))
    warnings.simplefilter("ignore")
    sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(10_000)
    # asteval imports NumPy where it finds it, which is slow and reserves more memory than the limit.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    from .evaluation import TOO_LONG, evaluate

    try:
        value = json.dumps(evaluate(json.load(sys.stdin)))
        if len(value) > MAX_RESULT_CHARS:
            raise CalculationError(TOO_LONG)
        print(f'{{"value": {value}}}')
    except CalculationError as error:
        print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main()
