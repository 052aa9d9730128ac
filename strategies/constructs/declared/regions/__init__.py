"""Steps that hold other steps."""
