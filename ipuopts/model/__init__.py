"""The user's model: how it is loaded, what it holds, and where its parts go."""
