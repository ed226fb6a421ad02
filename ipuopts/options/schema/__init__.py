"""The kinds of value that an option can take, and the declaration of an option."""
