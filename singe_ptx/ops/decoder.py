"""What a decoder needs between its products."""
