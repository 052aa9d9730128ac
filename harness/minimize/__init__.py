"""Makes a program smaller while a predicate holds. Nothing here compiles."""
