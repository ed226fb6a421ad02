"""`ipuopts fit`: the memory bound of a model where a config places it, its speed, and better splits."""
