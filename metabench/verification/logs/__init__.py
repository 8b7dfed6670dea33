"""Logs of other libraries: from a file to rows of text, and from those to the table of steps."""
