"""The reader of NONMEM runs: a control stream, its data, and the files that NONMEM wrote."""
