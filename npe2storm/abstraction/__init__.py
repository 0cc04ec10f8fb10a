"""What the methods share: their protocol, and interval rows."""
