import os
import signal

# As the command line does. With several test workers, BLAS's own threads would only compete with them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A background job ignores Ctrl-C, and so would its children. The tests of Ctrl-C would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
