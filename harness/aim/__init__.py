"""Aims a run at lines of the compiler or at aten ops: finds them, finds programs that reach them, and varies those."""
