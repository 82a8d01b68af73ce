"""The data set of a run: from the lines of its file to a record table."""
