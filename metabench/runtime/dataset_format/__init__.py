"""The files of a data set, which the writer, the reader and the verifier share."""
