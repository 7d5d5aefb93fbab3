"""Ctrl-C ends the process promptly, whatever its threads are doing.

Python raises KeyboardInterrupt only between steps of the main thread, and then waits for the
others. XLA can hold any of them for minutes.
"""

import os
import signal
import sys
import threading
import time
from typing import NoReturn

INTERRUPTED = 130
_PATIENCE_SECONDS, _POLL_SECONDS = 0.8, 0.05

_pressed = threading.Event()


def watch() -> None:
    """From now on, give the main thread a moment to clean up after Ctrl-C, and then exit."""
    in_main = threading.current_thread() is threading.main_thread()
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if os.name != "posix" or not in_main or not usual:
        return
    # Python's handler in C writes here at once, even while the main thread is in XLA.
    signals, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGINT, _interrupt)
    threading.Thread(target=_enforce, args=(signals,), daemon=True).start()


def share_no_lock() -> None:
    """From Python 3.14, tqdm's lock between processes is reported as leaked by a prompt exit."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())


def exit_if_pressed() -> None:
    """Leave without waiting for threads, whatever error a library made of the interrupt."""
    if _pressed.is_set():
        _exit()


def _interrupt(*_: object) -> NoReturn:
    _pressed.set()
    # Where it lands in a finaliser, Python prints the interrupt and goes on.
    sys.unraisablehook = lambda _: None
    raise KeyboardInterrupt


def _enforce(signals: int) -> None:
    while os.read(signals, 1)[0] != signal.SIGINT:
        pass
    # Importing Polars makes the system resume a wait that this signal should break.
    signal.siginterrupt(signal.SIGINT, True)
    main, deadline = threading.main_thread().ident or 0, time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        # Break each wait for busy threads, so that drafts and scratch folders are removed.
        frame = sys._current_frames().get(main)
        if frame and frame.f_code.co_filename == threading.__file__:
            signal.pthread_kill(main, signal.SIGINT)
    _exit()


def _exit() -> NoReturn:
    os._exit(INTERRUPTED)
