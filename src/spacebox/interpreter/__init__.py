"""The server and the kernels of the template `code-interpreter-v1`. All of it runs in a guest."""
