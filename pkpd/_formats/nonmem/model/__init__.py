"""The records that declare a model, and the specification that they make with its code."""
