"""`gradsift check`: runs a script in a child process, and checks what it compiles."""
