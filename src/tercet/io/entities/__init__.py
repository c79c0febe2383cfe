"""Tables that describe entities."""
