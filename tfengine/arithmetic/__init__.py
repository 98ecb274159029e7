"""The few operations that take nearly all the time, in one form for each kind of machine."""
