"""Who is watching kernels run."""

import threading


class _State(threading.local):
    active = False


state = _State()
