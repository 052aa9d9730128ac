"""What a program is, and edits that make one program from another."""
