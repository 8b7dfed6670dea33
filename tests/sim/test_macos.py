"""MuJoCo's own context for macOS, over a stand-in for Apple's library that has only its lock."""

import subprocess
import sys

PROGRAM = """
import ctypes, sys, threading
from unittest import mock

from metabench.sim import rendering

lock = threading.RLock()
sys.modules["mujoco.cgl.cgl"] = mock.Mock(
    CGLPixelFormatAttribute=mock.Mock(**dict.fromkeys(ATTRIBUTES, 0)),
    CGLOpenGLProfile=mock.Mock(CGLOGLPVersion_Legacy=0),
    CGLPixelFormatObj=ctypes.c_void_p,
    CGLContextObj=lambda: ctypes.c_void_p(1),
    GLint=ctypes.c_int,
    CGLLockContext=lambda context: print(lock.acquire(blocking=False)),
    CGLUnlockContext=lambda context: lock.release(),
)
rendering._backend, rendering._Scene = lambda: "cgl", mock.Mock()
arguments = None, {}, mock.Mock(), None, {}
rendering.draw(*arguments)
thread = threading.Thread(target=rendering.draw, args=arguments)
thread.start()
thread.join()
"""


def test_a_second_thread_can_lock_the_shared_context():
    names = "OpenGLProfile ColorSize AlphaSize DepthSize StencilSize Multisample SampleBuffers"
    attributes = [f"CGLPFA{name}" for name in f"{names} Sample Accelerated".split()]
    program = PROGRAM.replace("ATTRIBUTES", f"{attributes}")
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["True"] * 3  # The third time is for closing it.
