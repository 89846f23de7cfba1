"""A process that compiles. It reads one symbol a line, and answers with pickled object code for each target in argv."""

import gc
import os
import pickle
import signal
import sys

from gpuboost.compiler.lowering import lower, prepare_numba
from gpuboost.compiler.optimising import emit_object
from gpuboost.native.building import START_OF_ANSWERS


def main(targets: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    gc.disable()  # this process is short-lived
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # from here on, whatever Python or a library prints goes to stderr
    answers.write(START_OF_ANSWERS)
    answers.flush()
    prepare_numba()
    for symbol in map(str.strip, sys.stdin):
        module = lower(symbol)
        pickle.dump({target: emit_object(module, symbol, target) for target in targets}, answers)
        answers.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
