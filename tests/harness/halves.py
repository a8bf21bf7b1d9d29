"""Two pytests that share out the files of a run, and pass for one process."""

import sys
import tempfile


class Halves:
    def __init__(self, start):
        """`start` takes a number and Popen's options."""
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._both = start(0), start(1, stdout=self._output, stderr=self._output)
        self.returncode = None

    def poll(self):
        if self.returncode is None and None not in (codes := [each.poll() for each in self._both]):
            with self._output as output:
                output.seek(0)
                sys.stdout.buffer.write(b"\nThe other files, which ran meanwhile:\n" + output.read())
                sys.stdout.flush()
            self.returncode = next(filter(None, codes), 0)
        return self.returncode
