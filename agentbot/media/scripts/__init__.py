"""Decoders that run as child processes: the file on stdin, the result on stdout, and exit code 3 for a refusal."""
