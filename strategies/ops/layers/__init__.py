"""What real models are made of, beyond plain arithmetic."""
