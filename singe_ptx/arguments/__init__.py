"""From whatever a caller passes to operands and checked numbers."""
